# Writes each fenced block of the pages to the file `folder`/N, and prints "N PAGE LINE KIND" for it, where LINE is that
# of the opening fence and KIND is what follows the fence. A block of a kind that no test takes is an error.
function refuse(why) {
    print page ":" line ": " why >"/dev/stderr"
    failed = 1
}

FNR == 1 && file { refuse("this block is not closed"); file = "" }

file && /^```$/ { close(file); file = ""; next }
file { print >file; next }

/^[ \t>]*(```|~~~)/ {
    page = FILENAME
    line = FNR
    if ($0 !~ /^```(c|cpp|cpp mpi|cpp cuda|cpp libtorch|python|sh|console|console pytorch|text figure|text output [a-z_]+)$/)
        refuse("no test takes a block that starts with \"" $0 "\"")
    file = folder "/" ++count
    printf "" >file
    print count, page, line, substr($0, 4)
}

END {
    if (file) refuse("this block is not closed")
    exit failed
}
