"""Runs a command beside a web server, in a network namespace in which two whole ranges lead to that server.

The namespace's own addresses are 203.0.113.1 and 10.9.0.1. So 203.0.113.7 stands for a public host, and 10.9.0.7 for a
private one.
"""

import fcntl
import http.server
import socket
import struct
import subprocess
import sys
import threading

SIOCSIFFLAGS, SIOCSIFADDR, SIOCSIFNETMASK = 0x8914, 0x8916, 0x891C


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nhello")


with socket.socket() as control:
    fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 0x49))
    for name, own in ((b"lo:1", "203.0.113.1"), (b"lo:2", "10.9.0.1")):
        for request, address in ((SIOCSIFADDR, own), (SIOCSIFNETMASK, "255.255.255.0")):
            fcntl.ioctl(control, request, struct.pack("16sH2x4s16x", name, socket.AF_INET, socket.inet_aton(address)))

server = http.server.ThreadingHTTPServer(("0.0.0.0", 80), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
