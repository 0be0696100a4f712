version: 1
variables:
  size: 3
source:
  mix:
    datasets:
      - source: {range: $size}
      - source: {range: {start: 10, stop: 13}}
stages:
  - Scale: {field: null, factor: 2}
  - batch: $size
