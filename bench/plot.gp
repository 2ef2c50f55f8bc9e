# Latency against rate, from lines of: name, round trip in microseconds, messages per second.
set terminal svg size 640,360 font "sans-serif,13" background "white"
set output plot_file
set title "64-byte messages between two processes, over TCP"
set xlabel "Round trip in µs (left is better)"
set ylabel "Million messages a second"
set xrange [0:*]
set yrange [0:*]
set offsets 0, graph 0.15, graph 0.15, 0
set border 3 lc "#888888"
set tics nomirror
set grid lc "#dddddd"
unset key
is_librds(name) = name[1:6] eq "librds"
plot data_file using 2:($3 / 1e6):(is_librds(strcol(1)) ? 0x1b6ac9 : 0x777777) \
       with points pt 7 ps 1.1 lc rgb variable, \
     data_file using 2:($3 / 1e6):1:(strcol(1)[1:3] eq "tcp" || strcol(1) eq "ucx" ? 50 : 0) \
       with labels left rotate variable offset 0.8,0.3
