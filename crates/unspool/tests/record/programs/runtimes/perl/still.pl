sub hoard { map { 'x' x $_ } (1 << 20) x 64 }
sub rest { my @sorted = sort { <STDIN> } 1, 2 }

my @kept = hoard();
syswrite STDOUT, "ready\n";
rest();
