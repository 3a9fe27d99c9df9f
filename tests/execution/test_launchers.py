"""cluster.yaml and the KubeRay job, through Ray's own launcher code. AWS is moto, on loopback."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path
from urllib.request import urlopen

import pytest
import yaml

from support import ROOT

LAUNCHERS = ROOT / "launchers"
REGION = "us-west-2"


def read(path):
    return yaml.safe_load(path.read_text())


@pytest.fixture
def config():
    """cluster.yaml, with Ray's defaults merged in."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(read(ROOT / "cluster.yaml"))


@pytest.fixture
def aws(tmp_path, monkeypatch, request):
    """An empty account, but for the stack of roles.yaml and two buckets. It gives clients."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    request.addfinalizer(server.stop)
    address = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    # moto keeps one state for all the servers of a process.
    urlopen(f"{address}/moto-api/reset", b"").close()
    settings = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test")
    settings |= {"AWS_ENDPOINT_URL": address, "HOME": str(tmp_path)}
    for name, value in (settings | {"AWS_DEFAULT_REGION": REGION, "AWS_EC2_METADATA_DISABLED": "true"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(boto3, "DEFAULT_SESSION", None)
    for bucket in ("study", "other"):
        boto3.client("s3").create_bucket(Bucket=bucket, CreateBucketConfiguration={"LocationConstraint": REGION})
    boto3.client("cloudformation").create_stack(
        StackName="auricle",
        TemplateBody=(LAUNCHERS / "aws" / "roles.yaml").read_text(),
        Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "study"}],
        Capabilities=["CAPABILITY_NAMED_IAM"],
    )
    return boto3.client


def credentials_of(aws, node_type):
    """What EC2 would give an instance of this type."""
    name = node_type["node_config"]["IamInstanceProfile"]["Name"]
    (role,) = aws("iam").get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]
    keys = aws("sts").assume_role(RoleArn=role["Arn"], RoleSessionName="node")["Credentials"]
    return {
        "aws_access_key_id": keys["AccessKeyId"],
        "aws_secret_access_key": keys["SecretAccessKey"],
        "aws_session_token": keys["SessionToken"],
    }


def test_cluster_yaml_fits_rays_schema_and_takes_none_of_its_default_commands(config):
    from ray.autoscaler._private.util import validate_config

    validate_config(config)
    written = (ROOT / "cluster.yaml").read_text()
    for name in ("head_setup_commands", "worker_setup_commands", "initialization_commands"):
        assert all(command in written for command in config[name])
    shapes = {name: (one["resources"], one["max_workers"]) for name, one in config["available_node_types"].items()}
    assert shapes == {"head": ({"CPU": 0}, 0), "gpu": ({"CPU": 8, "GPU": 1}, config["max_workers"])}


@pytest.mark.parametrize("node", ["head", "worker"])
def test_ray_starts_closed_and_with_auricles_python(config, tmp_path, node):
    from ray.autoscaler._private.util import with_head_node_ip
    from ray.scripts.scripts import start

    shutil.copytree(LAUNCHERS, tmp_path / "auricle" / "launchers")
    stand_in = tmp_path / "auricle" / "venv" / "bin" / "ray"
    stand_in.parent.mkdir(parents=True)
    stand_in.write_text('#!/bin/sh\necho "$@"; env\n')
    stand_in.chmod(0o755)
    image = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin", "LD_LIBRARY_PATH": "/cuda", "OMP_NUM_THREADS": "1"}
    command = with_head_node_ip(config[f"{node}_start_ray_commands"], "10.0.0.1")[-1]
    arguments, *variables = subprocess.check_output(["bash", "-c", command], env=image, text=True).splitlines()

    options = start.make_context("start", arguments.split()[1:]).params
    assert options["dashboard_host"] == "127.0.0.1"
    expected = ("~/ray_bootstrap_config.yaml", None) if node == "head" else (None, "10.0.0.1:6379")
    assert (options["autoscaling_config"], options["address"]) == expected
    assert {"RAY_AUTH_MODE=token", "RAY_USAGE_STATS_ENABLED=0", "RAY_USAGE_STATS_REPORT_URL="} <= set(variables)
    assert {f"PATH={stand_in.parent}:/usr/bin:/bin", f"PWD={tmp_path / 'auricle'}"} <= set(variables)
    assert not [one for one in variables if one.startswith(("LD_LIBRARY_PATH", "OMP_NUM_THREADS"))]


def test_only_code_is_uploaded_and_it_is_all_that_the_wheel_needs(config):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = project["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", project["project"]["readme"], *wheel["packages"], *wheel["force-include"], "jobs"}
    assert config["file_mounts"] == {f"~/auricle/{name}": name for name in needed | {"launchers/aws"}}
    rules = (LAUNCHERS / "kuberay" / "Dockerfile.dockerignore").read_text().splitlines()
    assert "*" in rules and {rule[1:].split("/*")[0] for rule in rules if rule.startswith("!")} == needed


@pytest.mark.cluster
def test_the_head_starts_tags_and_ends_a_worker_within_its_role(aws, config):
    from moto.core import enable_iam_authentication
    from ray.autoscaler._private.aws.node_provider import AWSNodeProvider
    from ray.autoscaler.sdk import bootstrap_config

    types = bootstrap_config(read(ROOT / "cluster.yaml"), no_config_cache=True)["available_node_types"]
    laptop = AWSNodeProvider(config["provider"], config["cluster_name"])
    (head,) = laptop.create_node(types["head"]["node_config"], {"ray-node-type": "head"}, 1).values()
    assert head.iam_instance_profile["Arn"].endswith("/auricle-head")

    # moto enforces EC2's actions, but not their resources or conditions. Those are compared with the requests below.
    attached = aws("iam").list_attached_role_policies(RoleName="auricle-head")["AttachedPolicies"]
    (arn,) = [one["PolicyArn"] for one in attached if "Autoscaling" in one["PolicyName"]]
    policy = aws("iam").get_policy_version(PolicyArn=arn, VersionId="v1")["PolicyVersion"]["Document"]
    statements = {one["Sid"]: one for one in policy["Statement"]}
    widened = [{"Effect": "Allow", "Action": one["Action"], "Resource": "*"} for one in statements.values()]
    document = json.dumps(policy | {"Statement": widened})
    aws("iam").create_policy_version(PolicyArn=arn, PolicyDocument=document, SetAsDefault=True)

    def provider_on(node_type):
        own = config["provider"] | {"aws_credentials": credentials_of(aws, types[node_type])}
        return AWSNodeProvider(own, config["cluster_name"])

    on_head, on_worker, requests = provider_on("head"), provider_on("gpu"), []
    events = on_head.ec2_fail_fast.meta.client.meta.events
    events.register("provide-client-params.ec2.RunInstances", lambda params, **_: requests.append(params))
    with enable_iam_authentication():
        (worker,) = on_head.create_node(types["gpu"]["node_config"], {"ray-node-type": "worker"}, 1)
        assert set(on_head.non_terminated_nodes({})) == {head.id, worker}
        on_head.set_node_tags(worker, {"ray-node-status": "up-to-date"})
        with pytest.raises(Exception, match="not authorized to perform: ec2:TerminateInstances"):
            on_worker.terminate_nodes([head.id])
        on_head.terminate_nodes([worker])
        assert on_head.non_terminated_nodes({}) == [head.id]

    (request,) = requests
    assert request["InstanceMarketOptions"] == {"MarketType": "spot"}
    profile = aws("iam").get_instance_profile(InstanceProfileName=request["IamInstanceProfile"]["Name"])
    assert statements["GiveWorkersTheirRole"]["Resource"] == profile["InstanceProfile"]["Roles"][0]["Arn"]
    tags = {tag["Key"]: tag["Value"] for tag in request["TagSpecifications"][0]["Tags"]}
    for name in ("StartWorkers", "TagAndEndThisClustersNodes"):
        ((key, value),) = statements[name]["Condition"]["StringEquals"].items()
        assert tags[key.partition("Tag/")[2]] == value
    readable = statements["ResolveTheImage"]["Resource"].partition(":parameter")[2].removesuffix("*")
    assert request["ImageId"] == head.image_id and request["ImageId"].startswith(f"resolve:ssm:{readable}")


@pytest.mark.cluster
@pytest.mark.parametrize("node", ["head", "gpu"])
def test_each_node_reaches_the_bucket_and_no_other(aws, config, node):
    from moto.core import enable_iam_authentication

    s3 = aws("s3", **credentials_of(aws, config["available_node_types"][node]))
    with enable_iam_authentication():
        s3.put_object(Bucket="study", Key="work/fit", Body=b"kept")
        assert s3.get_object(Bucket="study", Key="work/fit")["Body"].read() == b"kept"
        s3.delete_object(Bucket="study", Key="work/fit")
        assert s3.list_objects(Bucket="study").get("Contents") is None
        with pytest.raises(s3.exceptions.ClientError, match="AccessDenied"):
            s3.put_object(Bucket="other", Key="work/fit", Body=b"lost")


def test_the_kuberay_job_scales_gpu_workers_from_zero():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    cluster = read(LAUNCHERS / "kuberay" / "rayjob.yaml")["spec"]["rayClusterSpec"]
    derived = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": cluster})
    types = derived["available_node_types"]
    assert cluster["enableInTreeAutoscaling"] and cluster["workerGroupSpecs"][0]["replicas"] == 0
    assert types["headgroup"]["resources"] == {"CPU": 0, "GPU": 0, "memory": 16 * 2**30}
    assert types["gpu"]["resources"] == {"CPU": 7, "GPU": 1, "memory": 24 * 2**30}
    assert (types["gpu"]["min_workers"], types["gpu"]["max_workers"]) == (0, 8)


def test_the_kuberay_jobs_pods_are_alike_closed_and_end_with_it():
    import ray
    from ray.scripts.scripts import start

    job = read(LAUNCHERS / "kuberay" / "rayjob.yaml")["spec"]
    cluster = job["rayClusterSpec"]
    assert job["shutdownAfterJobFinishes"] and cluster["authOptions"] == {"mode": "token"}
    assert cluster["rayVersion"].split(".")[:2] == ray.__version__.split(".")[:2]
    _, script, table, _, workspace = job["entrypoint"].split()
    assert (ROOT / script).is_file()
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    assert len({group["template"]["spec"]["containers"][0]["image"] for group in groups}) == 1
    for group in groups:
        assert {name.replace("-", "_") for name in group["rayStartParams"]} <= {one.name for one in start.params}
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        variables = {one["name"]: one["value"] for one in container["env"]}
        assert variables == {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": ""}
        shared = {one["name"] for one in pod["volumes"] if "persistentVolumeClaim" in one}
        (folder,) = [one["mountPath"] for one in container["volumeMounts"] if one["name"] in shared]
        assert Path(table).is_relative_to(folder) and Path(workspace).is_relative_to(folder)
