# Defines, runs and frees subs. Those with an even number call `even`, and the others `odd`.
sub even { my $count = 0; $count++ while $count < 5000 }
sub odd { my $count = 0; $count++ while $count < 5000 }

for (my $number = 100000; (times)[0] < 1; $number++) {
    my $callee = $number % 2 ? 'odd' : 'even';
    eval "#line 1 made\nsub n$number { $callee(); 1 } n$number()" or die;
    delete $main::{"n$number"};
}
