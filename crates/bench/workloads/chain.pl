# Spins below a chain of 30 distinct Perl frames, until it is stopped.
sub link1 { 1 while 1 }
eval "sub link$_ { link" . ($_ - 1) . "() }" for 2 .. 29;
link29();
