"""What the tests of the service's metrics and deployments share."""

import collections
import http.client
import pathlib
import ssl
import subprocess
import urllib.parse

import yaml
from prometheus_client.parser import text_string_to_metric_families

DEPLOY = pathlib.Path(__file__).parents[2] / "deploy"


def get(url):
    """The code and the text. Like the kubelet, it takes any certificate."""
    parts = urllib.parse.urlsplit(url)
    if parts.scheme == "https":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(parts.netloc, timeout=30, context=context)
    else:
        connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    try:
        connection.request("GET", url.partition(parts.netloc)[2])
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def samples_of(text):
    samples = collections.defaultdict(list)
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            samples[sample.name].append(sample)
    return dict(samples)


def make_secret():
    result = subprocess.run([DEPLOY / "make-secret"], capture_output=True, check=True)
    return yaml.safe_load(result.stdout)
