from torch.nn.functional import linear as linear
