"""The style sheet of the report's page."""

STYLE = """
:root {
  color-scheme: light dark;
  --page: #f5f6f8; --card: #fff; --ink: #1a1f27; --faint: #59626f; --rule: #dde1e7;
  --track: #eceff3; --work: #2a6fd0; --wait: #e08a1e; --size: #8490a3; --good: #1a7f56;
  --bad: #c2362f; --prepare: #8256d0;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12151a; --card: #1b2028; --ink: #e7eaef; --faint: #9ba5b4; --rule: #303845;
    --track: #282f3a; --work: #64a0f4; --wait: #f0a94b; --size: #7d8a9e; --good: #4cc593;
    --bad: #f5837b; --prepare: #ab8af0;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0; background: var(--page); color: var(--ink); overflow-wrap: anywhere;
  font: 15px/1.5 system-ui, -apple-system, "Segoe UI", "Liberation Sans", sans-serif;
  font-variant-numeric: tabular-nums;
}
main { max-width: 920px; margin: 0 auto; padding: 20px 12px 32px; }
header, section {
  background: var(--card); border: 1px solid var(--rule); border-radius: 10px;
  padding: 18px 22px; margin-bottom: 14px;
}
header { border-top: 4px solid var(--work); }
header.stalls { border-top-color: var(--bad); }
header.keeps-up { border-top-color: var(--good); }
h1 { font-size: 25px; line-height: 1.25; margin: 2px 0 8px; }
h2 { font-size: 17px; margin: 0 0 2px; }
h3 { font-size: 15px; margin: 0; }
p { margin: 4px 0; }
small, dt, .hint { color: var(--faint); font-size: 13px; }
.hint { margin: 0 0 12px; }
dl {
  display: grid; grid-template-columns: repeat(auto-fit, minmax(128px, 1fr)); gap: 12px 16px;
  margin: 16px 0 0; padding-top: 14px; border-top: 1px solid var(--rule);
}
dd { margin: 0; font-size: 19px; font-weight: 600; }
pre {
  margin: 6px 0; padding: 10px 12px; background: var(--track); border-radius: 6px;
  white-space: pre-wrap; -webkit-user-select: all; user-select: all;
}
pre { font-size: 13px; }
pre, code { font-family: ui-monospace, Menlo, Consolas, "Liberation Mono", monospace; }
svg { display: block; width: 100%; }
.bar { border-radius: 3px; }
.track { fill: var(--track); }
.work { fill: var(--work); background: var(--work); }
.wait { fill: var(--wait); background: var(--wait); }
.size { fill: var(--size); background: var(--size); }
.good { fill: var(--good); background: var(--good); }
.prepare { fill: var(--prepare); background: var(--prepare); }
.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; margin: 10px 0; padding: 0; }
.legend li { list-style: none; font-size: 13px; }
.legend i {
  display: inline-block; width: 10px; height: 10px; margin-right: 6px; border-radius: 2px;
}
.legend i.now, .legend i.needed { width: 18px; height: 4px; border-radius: 0; }
.legend i.now { border-top: 2px dotted var(--faint); }
.legend i.needed { border-top: 2px dashed var(--good); }
.row {
  display: grid; grid-template-columns: 5fr 4fr 4fr; gap: 4px 20px; align-items: center;
  padding: 8px 0; border-top: 1px solid var(--rule);
}
.row.wide { grid-template-columns: 5fr 8fr; }
.row > * { min-width: 0; }
.row.titles { border: 0; padding: 0 0 4px; color: var(--faint); font-size: 13px; }
small { display: block; }
section > small { margin-top: 6px; }
code { font-size: 0.95em; }
.row b { color: var(--ink); }
.row pre { grid-column: 1 / -1; }
.branch { border-left: 2px solid var(--rule); padding-left: 8px; }
.chosen { font-weight: 600; }
.badge {
  display: inline-block; margin-left: 6px; padding: 0 7px; border: 1px solid; border-radius: 9px;
  color: var(--faint); font-size: 11.5px; font-weight: 400; white-space: nowrap;
}
.badge.alarm { color: var(--bad); font-weight: 600; }
.badge.praise { color: var(--good); font-weight: 600; }
.advice { padding: 12px 0 6px; border-top: 1px solid var(--rule); }
.curves {
  display: grid; grid-template-columns: repeat(auto-fit, minmax(240px, 1fr)); gap: 14px 28px;
}
.curve text { fill: var(--faint); font-size: 12px; text-anchor: middle; }
.curve .value {
  fill: var(--ink); font-weight: 600; stroke: var(--card); stroke-width: 4px; paint-order: stroke;
}
line.axis { stroke: var(--rule); }
line.trend { stroke: var(--work); stroke-width: 2; }
line.now { stroke: var(--faint); stroke-width: 1.5; stroke-dasharray: 2 3; }
line.needed { stroke: var(--good); stroke-width: 1.5; stroke-dasharray: 6 4; }
.notes { margin: 6px 0 0; padding-left: 20px; }
@media (max-width: 600px) {
  main { padding: 10px 8px; }
  header, section { padding: 14px; margin-bottom: 10px; }
  h1 { font-size: 21px; }
  .row { grid-template-columns: 1fr 1fr; gap: 2px 14px; align-items: start; }
  .row.wide { grid-template-columns: 1fr; }
  .row > :first-child { grid-column: 1 / -1; }
  .row.titles > :first-child { display: none; }
}
"""
