// Answers each request on a WebSocket with the event in its first argument. It prints its port, and ends with stdin.

import { createHash } from "node:crypto";
import { createServer } from "node:http";

const event = Buffer.from(process.argv[2].padEnd(126));
const server = createServer((_request, response) => response.writeHead(500).end());
server.on("upgrade", ({ headers }, socket) => {
  const key = `${headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = createHash("sha1").update(key).digest("base64");
  socket.write(
    `HTTP/1.1 101 Switching\r\nupgrade: websocket\r\nconnection: upgrade\r\nsec-websocket-accept: ${accept}\r\n\r\n`,
  );
  const header = Buffer.from([0x81, 126, event.length >> 8, event.length & 0xff]);
  socket.once("data", () => socket.end(Buffer.concat([header, event])));
  socket.on("error", () => {});
});
server.listen(0, "127.0.0.1", () => console.log(server.address().port));
process.stdin.on("end", () => process.exit()).resume();
