# Values for the Helm chart of prometheus-adapter, which hands the metric to the autoscaler.
rules:
  external:
    - seriesQuery: headrace_wanted_workers
      resources:
        overrides:
          namespace: {resource: namespace}
      # After a restart, the old dispatcher's series lingers beside the new one.
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>})
