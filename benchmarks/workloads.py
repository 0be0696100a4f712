"""Every workload, by name."""

import record_workloads

WORKLOADS = {
    **record_workloads.WORKLOADS,
}
