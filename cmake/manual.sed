# Gives a page of docs/ the shape of a manual page.
s/^# (.*)/# NAME\n\n\1\n\n# DESCRIPTION/
s/^## (.*)/# \U\1/
s/^### /## /
# An installed page cannot follow links into the source tree.
s/\[([^]]*)\]\([^)]*\)/\1/g
# A table's two columns become a list of terms, which reads better in a terminal.
/^\| [A-Z][a-zA-Z ]* \| [A-Z][a-zA-Z ]* \|$/d
/^\| --- /d
s/^\| (.*) \| (.*) \|$/\1\n: \2\n/
