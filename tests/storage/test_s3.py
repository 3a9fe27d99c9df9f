"""Counting the requests of a command whose results are all stored, on an S3 server on loopback."""

import io
import logging
import os

import numpy as np
import pandas as pd
import pytest

import auricle
from auricle.storage import stamps
from auricle.storage.digests import digests

pytestmark = pytest.mark.cluster
OPTIONS = {"encoder": "precomputed", "local": True, "protocol": "kfold", "subject": "none"}


@pytest.fixture(scope="module")
def bucket():
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "test") | {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        yield boto3.resource("s3").create_bucket(Bucket="counted")
    server.stop()


@pytest.fixture(autouse=True)
def empty_memo(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", -1)


def requests_of_a_rerun(caplog, table, **options):
    """The server logs each request before it answers."""
    first = auricle.evaluate(table, **OPTIONS | options)
    with caplog.at_level(logging.INFO, "werkzeug"):
        caplog.clear()
        again = auricle.evaluate(table, **OPTIONS | options)
    assert (again.name, again.fits.reused) == (first.name, first.fits.total)
    requests = sum(record.name == "werkzeug" for record in caplog.records)
    print(f"{again['data']['recordings']} clips and {again.fits.total} fits: {requests} requests")
    return requests


def test_requests_do_not_grow_with_the_fits(bucket, vectors, caplog):
    settings = {"training.epochs": 1, "protocol.folds": 3, "compute.stack": 1}  # a file for each fit
    few, many = (
        requests_of_a_rerun(caplog, vectors, model="memory", set=settings, seeds=n, workspace=f"s3://counted/fits{n}")
        for n in (2, 20)
    )
    assert 0 < many <= few


def upload(bucket, names):
    for number, name in enumerate(names):
        np.save(content := io.BytesIO(), np.full(3, number))
        bucket.put_object(Key=name, Body=content.getvalue())


@pytest.mark.parametrize("layout", ["{}.npy", "{}/clip.npy"])
def test_requests_do_not_grow_with_the_clips(bucket, tmp_path, caplog, layout):
    counts = []
    for clips in (16, 64):
        root = f"clips{clips}-{len(layout)}"
        upload(bucket, [f"{root}/{layout.format(number)}" for number in range(clips)])
        files = [f"s3://counted/{root}/{layout.format(number)}" for number in range(clips)]
        table = pd.DataFrame({"file": files, "label": ["a", "b"] * (clips // 2)})
        counts.append(requests_of_a_rerun(caplog, table, model="majority", seeds=1, workspace=tmp_path / root))
    assert 0 < counts[1] <= counts[0]


def test_a_changed_object_is_hashed_again(bucket):
    upload(bucket, names := [f"changing/{number}.npy" for number in range(10)])
    options = f"?endpoint_override={os.environ['AWS_ENDPOINT_URL']}"
    uris = [f"s3://counted/{name}{options}" for name in names]
    before = digests(uris)
    bucket.put_object(Key=names[3], Body=b"other")
    assert [uri for uri, digest in digests(uris).items() if digest != before[uri]] == [uris[3]]
