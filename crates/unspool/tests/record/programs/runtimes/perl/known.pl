# Reaches `spin` in many ways, and prints what `caller` says of each, from the root. With an argument it loads no
# module, so that it runs in a guest that has none.
$| = 1;

sub spin {
    my @frames;
    for (my $level = 0; my (undef, $file, $line) = caller $level; $level++) {
        my $name = (caller $level + 1)[3] // '<main>';
        utf8::encode($name);
        unshift @frames, $name . '@' . ($file =~ s{.*/}{}r) . ":$line";
    }
    print join(';', @frames), "\n";
    my ($total, $end) = (0, (times)[0] + ($ENV{BURN_SECONDS} // 0.4) / 10 + 0.005);
    while ((times)[0] < $end) {
        $total = ($total * 31 + $_) % 65521 for 1 .. 20000;
    }
    return 1;
}

package Shop::Cart {
    sub new { bless {}, shift }

    sub total {
        my $self = shift;
        if ($self) {
            # The compiler merges this statement into the one around it.
            main::spin();
        }
        return 1;
    }

    sub AUTOLOAD { main::spin() }
    sub DESTROY { $_[0]{last} && eval { main::spin() } }
    sub TIESCALAR { bless {} }
    sub FETCH { eval { $_[0]->sorted; 1 } }
    sub sorted { my @sorted = sort { main::spin() } 1, 2 }
}

sub by_weight { spin() }

BEGIN { spin() }
END { spin() }

my $cart = Shop::Cart->new;
$cart->total;
$cart->unknown;
sub { spin() }->();
eval { spin(); 1 };
eval "\n spin(); 1";
my @sorted = sort by_weight 1, 2;
@sorted = sort { spin() <=> 0 } 1, 2;
tie my $tied, 'Shop::Cart';
my $fetched = $tied;
{ my $last = Shop::Cart->new; $last->{last} = 1 }
my sub lexical { spin() }
lexical();
my $name = "caf\x{e9}";
utf8::upgrade($name);
eval "sub $name { spin() }; $name(); 1" or die;
sub matches { 'ab' =~ /a(?{ spin() })b/ }
matches();
exit if @ARGV;

require './Loaded.pm';
require List::Util;
&List::Util::first(sub { spin() }, 1);
require Config;
if ($Config::Config{useithreads}) {
    require threads;
    threads->create(sub { $cart->total })->join;
}
