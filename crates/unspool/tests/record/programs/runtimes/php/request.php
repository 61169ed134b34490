<?php
// Usage: request.php SOCKET SCRIPT
// Asks a FastCGI server to run a script, and prints the body of its answer.
const BEGIN = 1, END = 3, PARAMETERS = 4, INPUT = 5, OUTPUT = 6;

function record(int $kind, string $body): string
{
    return pack('CCnnxx', 1, $kind, 1, strlen($body)) . $body;
}

$parameters = '';
foreach (['REQUEST_METHOD' => 'GET', 'SCRIPT_FILENAME' => $argv[2]] as $name => $value) {
    $parameters .= pack('NN', strlen($name) | 1 << 31, strlen($value) | 1 << 31) . $name . $value;
}
$server = stream_socket_client("unix://$argv[1]");
fwrite($server, record(BEGIN, pack('nx6', 1)) . record(PARAMETERS, $parameters) . record(PARAMETERS, '') . record(INPUT, ''));
$answer = '';
do {
    $head = unpack('x/Ckind/x2/nlength/Cpadding', stream_get_contents($server, 8));
    $body = substr(stream_get_contents($server, $head['length'] + $head['padding']), 0, $head['length']);
    $answer .= $head['kind'] === OUTPUT ? $body : '';
} while ($head['kind'] !== END);
echo explode("\r\n\r\n", $answer, 2)[1];
