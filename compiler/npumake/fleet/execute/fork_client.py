"""Has a warm worker do one job, and ends as that did:  python -I -S fork_client.py SOCKET SPEC THREADS

It is started for every job, so it loads nothing of npumake's.
"""

import socket
import sys

if __name__ == "__main__":
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(sys.argv[1])
        socket.send_fds(connection, ["\0".join(sys.argv[2:]).encode()], [sys.stdout.fileno()])
        sys.exit(0 if connection.recv(1) == b"0" else 1)
