# SPDX-License-Identifier: MIT
"""As much of ClickHouse's HTTP interface as ptwho uses, in front of the current engine in chdb.

Usage: chdb_server.py LIBRARY PORT. It keeps its data in the current directory. The SQL, the
settings and the rows reach the engine unchanged; an external table becomes a temporary one.
"""
import ctypes
import sys
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

engine = ctypes.CDLL(sys.argv[1])
engine.chdb_connect.restype = ctypes.POINTER(ctypes.c_void_p)
engine.chdb_query.restype = engine.chdb_result_buffer.restype = ctypes.c_void_p
engine.chdb_result_error.restype = ctypes.c_char_p
words = [b"clickhouse", b"--path=data"]
connection = ctypes.c_void_p(engine.chdb_connect(2, (ctypes.c_char_p * 2)(*words))[0])


def run(sql, output="TabSeparated"):
    result = ctypes.c_void_p(engine.chdb_query(connection, sql.encode(), output.encode()))
    error = engine.chdb_result_error(result)
    rows = ctypes.string_at(engine.chdb_result_buffer(result) or 0,
                            engine.chdb_result_length(result))
    engine.chdb_destroy_query_result(result)
    if error:
        raise RuntimeError(error.decode(errors="replace"))
    return rows


def insert(sql, rows):
    Path("rows").write_bytes(rows)
    return run(sql.replace(" FORMAT ", " FROM INFILE 'rows' FORMAT ")) if rows else b""


def answer(options, headers, body):
    sql, output = options.pop("query", None), options.pop("default_format", "TabSeparated")
    options.pop("wait_end_of_query", None)
    if boundary := headers.get_param("boundary"):
        for part in (b"\r\n" + body).split(f"\r\n--{boundary}".encode())[1:-1]:
            heading, rows = part.split(b"\r\n\r\n", 1)
            name = heading.split(b'"')[1].decode()
            run(f"DROP TEMPORARY TABLE IF EXISTS {name}")
            run(f"CREATE TEMPORARY TABLE {name} ({options.pop(name + '_structure')})")
            insert(f"INSERT INTO {name} FORMAT {options.pop(name + '_format')}", rows)
    for name, value in options.items():
        run(f"SET {name} = {value}")
    if headers["Content-Encoding"] == "deflate":
        return insert(sql, zlib.decompress(body))
    return run(sql or body.decode(), output)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            status, rows = 200, answer(dict(parse_qsl(urlsplit(self.path).query)), self.headers,
                                       body)
        except RuntimeError as error:
            status, rows = 500, str(error).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", len(rows))
        self.end_headers()
        self.wfile.write(rows)


HTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
