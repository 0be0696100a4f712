"""Every workload, by name."""

import augment_workloads
import cache_workloads
import click_workloads
import convert_workloads
import doctor_workloads
import image_workloads
import maxtext_workloads
import record_workloads
import remote_workloads
import service_workloads
import shard_workloads
import snapshot_workloads
import statistics_workloads
import token_workloads
import tuning_workloads

WORKLOADS = {
    **record_workloads.WORKLOADS,
    **convert_workloads.WORKLOADS,
    **remote_workloads.WORKLOADS,
    **image_workloads.WORKLOADS,
    **augment_workloads.WORKLOADS,
    **maxtext_workloads.WORKLOADS,
    **token_workloads.WORKLOADS,
    **click_workloads.WORKLOADS,
    **shard_workloads.WORKLOADS,
    **service_workloads.WORKLOADS,
    **doctor_workloads.WORKLOADS,
    **tuning_workloads.WORKLOADS,
    **cache_workloads.WORKLOADS,
    **snapshot_workloads.WORKLOADS,
    **statistics_workloads.WORKLOADS,
}
