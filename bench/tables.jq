# The output of report.jq as Markdown.

# Three significant digits.
def short:
  if . == null then ""
  elif . == 0 then "0"
  elif . >= 1e6 then (. / 1e6 | short) + " M"
  elif . >= 1e4 then (. / 1e3 | short) + " k"
  elif . < 1e-4 then "< 0.0001"
  else pow(10; 2 - (log10 | floor)) as $scale | . * $scale | round / $scale | tostring end;
def row: "| " + join(" | ") + " |";

(["Work", "Against", "Target", "Median", "Rounds", "Met"], [range(6) | "---"] | row),
(.targets[] | [.name, .peer // "", "\(.side) \(.bound)", (.median | short),
               "\(.least | short) to \(.most | short)", if .met then "yes" else "**no**" end] | row),
"",
(["Work", "System", "p50 µs", "p99 µs", "Messages/s", "CPU µs per message"], [range(6) | "---"] | row),
(.systems[] | select(.work != "idle" and .lock_share == null) | [.work, .system, (.p50_us, .p99_us, .per_second, .cpu_us | short)] | row),
"",
(["Work", "System", "Share of the time for which the lock is held"], [range(3) | "---"] | row),
(.systems[] | select(.lock_share) | [.work, .system, (.lock_share | short)] | row),
"",
(["Work", "System", "Instructions per message", "System calls", "Clock reads"], [range(5) | "---"] | row),
(.costs[] | [.work, .system, (.instructions | round | tostring), (.system_calls, .clock_reads | short)] | row)
