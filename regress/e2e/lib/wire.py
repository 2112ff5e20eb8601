"""Messages and attribute lists, as common/ipc/msg.h and attr.h define them."""

import socket
import struct

HEADER = struct.Struct("<IHHI")
HAS_FD = 1

BYTES, STRING, NUMBER = 0, 0x10000, 0x20000
A_SEED = BYTES + 1
A_ARG, A_ENV, A_NAME = STRING + 1, STRING + 2, STRING + 7
A_SANDBOX, A_LABEL = STRING + 10, STRING + 13
A_TIME, A_PORT, A_TTL = NUMBER + 2, NUMBER + 16, NUMBER + 21
A_STATUS, A_TIED = NUMBER + 14, NUMBER + 22

CTL_CREATE, CTL_LIST, CTL_SHOW = 1, 2, 3
CTL_EXEC, CTL_KILL, CTL_CONNECT = 32, 35, 39
CTL_OK, CTL_STREAM, CTL_ERROR = 64, 66, 68
ERROR_NO_SANDBOX, ERROR_WRONG_STATE, ERROR_MUST_BOOT, ERROR_DENIED = 3, 7, 8, 9
ERROR_NO_ROOM, ERROR_UNAVAILABLE = 11, 13

AGENT_CLAIM, AGENT_EXEC = 4, 5
AGENT_OK, AGENT_STARTED, AGENT_EXIT = 64, 66, 69


def attr(key: int, value: bytes | str | int) -> bytes:
    if isinstance(value, int):
        value = struct.pack("<Q", value)
    elif isinstance(value, str):
        value = value.encode() + b"\0"
    return struct.pack("<II", key, len(value)) + value


def message(kind: int, *attrs: bytes, flags: int = 0) -> bytes:
    body = b"".join(attrs)
    return HEADER.pack(len(body), kind, flags, 0) + body


def error(code: int, text: str) -> bytes:
    """A whole CTL_ERROR."""
    return message(CTL_ERROR, struct.pack("<I", code), text.encode())


def parse_error(body: bytes) -> tuple[int, str]:
    """The code and the text of a CTL_ERROR."""
    return struct.unpack_from("<I", body)[0], body[4:].decode()


def read_exactly(sock: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := sock.recv(size - len(data))):
            raise ConnectionResetError("the stream ended")
        data += more
    return data


def receive(sock: socket.socket) -> tuple[int, bytes]:
    """The next message's type and body.  A descriptor that comes with it is closed."""
    size, kind, _, _ = HEADER.unpack(read_exactly(sock, HEADER.size))
    return kind, read_exactly(sock, size)
