AWSTemplateFormatVersion: "2010-09-09"
Description: The roles of cluster.yaml's head and workers. Deploy it in the cluster's region.

Parameters:
  Bucket:
    Type: String
    Description: The name of the bucket that holds the recordings and the workspace, without s3://.
    AllowedPattern: "[a-z0-9][a-z0-9.-]+"
  ClusterName:
    Type: String
    Description: cluster.yaml's cluster_name. The head can tag and end only this cluster's instances.
    Default: auricle

Resources:
  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [{Ref: HeadRole}, {Ref: WorkerRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [s3:ListBucket]
            Resource: {Fn::Sub: "arn:aws:s3:::${Bucket}"}
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: {Fn::Sub: "arn:aws:s3:::${Bucket}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: auricle-worker
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}

  Autoscaling:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Roles: [{Ref: HeadRole}]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Sid: ListNodes
            Effect: Allow
            Action: [ec2:DescribeInstances]
            Resource: "*"
          - Sid: StartWorkers
            Effect: Allow
            Action: [ec2:RunInstances]
            Resource: {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
            Condition: {StringEquals: {aws:RequestTag/ray-cluster-name: {Ref: ClusterName}}}
          - Sid: UseWhatWorkersAreMadeOf
            Effect: Allow
            Action: [ec2:RunInstances]
            Resource:
              - {Fn::Sub: "arn:aws:ec2:${AWS::Region}::image/*"}
              - {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*"}
              - {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*"}
              - {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:security-group/*"}
              - {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*"}
              - {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:subnet/*"}
              - {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:volume/*"}
          - Sid: TagWorkersAsTheyStart
            Effect: Allow
            Action: [ec2:CreateTags]
            Resource: {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:*/*"}
            Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
          - Sid: TagAndEndThisClustersNodes
            Effect: Allow
            Action: [ec2:CreateTags, ec2:TerminateInstances]
            Resource: {Fn::Sub: "arn:aws:ec2:${AWS::Region}:${AWS::AccountId}:instance/*"}
            Condition: {StringEquals: {aws:ResourceTag/ray-cluster-name: {Ref: ClusterName}}}
          - Sid: GiveWorkersTheirRole
            Effect: Allow
            Action: [iam:PassRole]
            Resource: {Fn::GetAtt: [WorkerRole, Arn]}
            Condition: {StringEquals: {iam:PassedToService: ec2.amazonaws.com}}
          - Sid: ResolveTheImage
            Effect: Allow
            Action: [ssm:GetParameters]
            Resource: {Fn::Sub: "arn:aws:ssm:${AWS::Region}:*:parameter/aws/service/deeplearning/*"}
          - Sid: MakeAnAccountsFirstSpotRequest
            Effect: Allow
            Action: [iam:CreateServiceLinkedRole]
            Resource: "arn:aws:iam::*:role/aws-service-role/spot.amazonaws.com/*"
            Condition: {StringEquals: {iam:AWSServiceName: spot.amazonaws.com}}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      RoleName: auricle-head
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: auricle-worker, Roles: [{Ref: WorkerRole}]}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: {InstanceProfileName: auricle-head, Roles: [{Ref: HeadRole}]}
