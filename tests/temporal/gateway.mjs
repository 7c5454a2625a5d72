// Stands before the development server, which has neither TLS nor keys, and demands a client certificate and a key.
// Arguments: the address to listen on, the server's, and the key. The certificates are in the current folder.

import { readFileSync, writeFileSync } from "node:fs";
import http2 from "node:http2";

const [address, upstream, apiKey] = process.argv.slice(2);
const server = http2.connect(`http://${upstream}`);
const [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map((name) => readFileSync(name));
const gateway = http2.createSecureServer({ ca, cert, key, requestCert: true });

gateway.on("stream", (call, headers) => {
  call.on("error", () => {});
  if (headers.authorization !== `Bearer ${apiKey}`) {
    const refusal = { "content-type": "application/grpc", "grpc-status": 16, "grpc-message": "wrong key" };
    return call.respond(refusal, { endStream: true });
  }
  const onward = call.pipe(server.request({ ...headers, ":scheme": "http" }));
  let trailers = {};
  call.on("close", () => onward.close(http2.constants.NGHTTP2_CANCEL));
  call.on("wantTrailers", () => call.sendTrailers(trailers));
  onward.on("error", () => call.destroy());
  onward.on("trailers", (last) => (trailers = last));
  onward.on("response", (response) => {
    if (call.closed) return;
    if ("grpc-status" in response) return call.respond(response, { endStream: true });
    call.respond(response, { waitForTrailers: true });
    onward.pipe(call);
  });
});

const [host, port] = address.split(":");
gateway.listen(Number(port), host, () => writeFileSync("notes/at-listening", ""));
