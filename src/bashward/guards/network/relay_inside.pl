# The relay, for an image with Perl; relay.py describes its frames, and relay_inside.py is its twin.
# It uses only what Debian's perl-base has.
use strict;
use Errno;
use Fcntl;
use Socket qw(:DEFAULT inet_pton pack_sockaddr_in6 AF_INET6 IPPROTO_TCP TCP_NODELAY);

my ($CHUNK, $WINDOW, $MOST) = (1 << 18, 1 << 20, 600);
my (%channels, $input);
my $next = 1;

# `pkill perl` and its kind are not meant for us.
$0 = 'bashward-relay';
$SIG{$_} = 'IGNORE' for qw(HUP INT QUIT TERM USR1 USR2 PIPE);
binmode $_ for *STDIN, *STDOUT;

sub tell_host {
    my $frame = pack 'a N N/a*', $_[0], $_[1], $_[2] // '';
    while (length $frame) {
        my $sent = syswrite STDOUT, $frame;
        defined $sent or $!{EINTR} or exit;
        substr $frame, 0, $sent // 0, '';
    }
}

sub add {
    my ($number, $socket, $state) = @_;
    binmode $socket;
    fcntl $socket, F_SETFL, O_NONBLOCK;
    setsockopt $socket, IPPROTO_TCP, TCP_NODELAY, 1;
    $channels{$number} = { socket => $socket, state => $state, out => '', room => 0, written => 0 };
    tell_host 'W', $number, pack 'N', $WINDOW;
}

sub reset_channel {
    my $channel = delete $channels{ $_[0] } or return;
    setsockopt $channel->{socket}, SOL_SOCKET, SO_LINGER, pack 'ii', 1, 0;
}

sub fail {
    tell_host 'R', $_[0], "$!";
    reset_channel $_[0];
}

sub open_channel {
    my ($kind, $number, $host, $port) = @_;
    my $family = $host =~ /:/ ? AF_INET6 : AF_INET;
    my $packed = inet_pton $family, $host;
    my $address = $family == AF_INET ? pack_sockaddr_in($port, $packed) : pack_sockaddr_in6($port, $packed);
    socket my $socket, $family, SOCK_STREAM, 0 or return fail $number;
    add $number, $socket, $kind eq 'L' ? 'listening' : 'connecting';
    if ($kind eq 'L') {
        setsockopt $socket, SOL_SOCKET, SO_REUSEADDR, 1;
        bind($socket, $address) && listen($socket, 1024) or return fail $number;
        tell_host 'K', $number;
    } else {
        connect $socket, $address or $!{EINPROGRESS} or fail $number;
    }
}

sub flush {
    my ($number, $channel) = @_;
    if ($channel->{state} eq 'connecting') {
        $! = unpack 'i', getsockopt $channel->{socket}, SOL_SOCKET, SO_ERROR;
        return fail $number if $!;
        $channel->{state} = 'open';
        return tell_host 'K', $number;
    }
    if (length $channel->{out}) {
        my $sent = syswrite $channel->{socket}, $channel->{out};
        return $!{EAGAIN} || fail $number unless defined $sent;
        substr $channel->{out}, 0, $sent, '';
        if (($channel->{written} += $sent) >= $WINDOW / 4) {
            tell_host 'W', $number, pack 'N', $channel->{written};
            $channel->{written} = 0;
        }
        return if length $channel->{out};
    }
    my $last = delete $channel->{last} // '';
    shutdown $channel->{socket}, 1 if $last eq 'E';
    delete $channels{$number} if $last eq 'X';
}

sub receive {
    my ($number, $channel) = @_;
    if ($channel->{state} eq 'listening') {
        accept my $socket, $channel->{socket} or return;
        tell_host 'A', $next, pack 'N', $number;
        add $next, $socket, 'open';
        $next = ($next + 2) % 2**32;
        return;
    }
    my $size = sysread $channel->{socket}, my $data, $channel->{room} < $CHUNK ? $channel->{room} : $CHUNK;
    return $!{EAGAIN} || fail $number unless defined $size;
    $channel->{room} -= $size;
    $channel->{state} = 'ended' unless $size;
    tell_host $size ? 'D' : 'E', $number, $data;
}

sub obey {
    sysread STDIN, $input, $WINDOW, length $input or exit;
    while (length $input >= 9) {
        my ($kind, $number, $size) = unpack 'a N N', $input;
        last if length $input < 9 + $size;
        my ($data, $channel) = (substr($input, 9, $size), $channels{$number});
        substr $input, 0, 9 + $size, '';
        if    ($kind eq 'P')                 { tell_host 'P', 0, $data }
        elsif ($kind eq 'L' || $kind eq 'C') { open_channel $kind, $number, split / /, $data }
        elsif (!$channel)                    { }
        elsif ($kind eq 'D')                 { $channel->{out} .= $data }
        elsif ($kind eq 'W')                 { $channel->{room} += unpack 'N', $data }
        elsif ($kind eq 'R')                 { reset_channel $number }
        else                                 { $channel->{last} = $kind; flush $number, $channel }
    }
}

$input = '';
tell_host 'H', 0;
while (1) {
    my ($readable, $writable) = ("\1", '');
    for my $channel (values %channels) {
        my ($state, $descriptor) = ($channel->{state}, fileno $channel->{socket});
        vec($readable, $descriptor, 1) = 1
            if $state eq 'listening' ? keys %channels < $MOST : $state eq 'open' && $channel->{room};
        vec($writable, $descriptor, 1) = 1 if $state eq 'connecting' || length $channel->{out};
    }
    next if select($readable, $writable, undef, undef) < 0;
    for my $number (keys %channels) {
        my $channel = $channels{$number};
        my $descriptor = fileno $channel->{socket};
        flush $number, $channel if vec $writable, $descriptor, 1;
        receive $number, $channel if $channels{$number} && vec $readable, $descriptor, 1;
    }
    obey if vec $readable, 0, 1;
}
