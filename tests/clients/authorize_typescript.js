// Connects the TypeScript SDK with only a URL. Prints the authorization URL, and then the number of frameworks.
import { once } from "node:events";
import { createServer } from "node:http";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const listener = createServer((_, response) => response.end("Connected."));
await once(listener.listen(0, "127.0.0.1"), "listening");
const callback = once(listener, "request");
const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
const stored = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl] },
  clientInformation: () => stored.client,
  saveClientInformation: (client) => (stored.client = client),
  tokens: () => stored.tokens,
  saveTokens: (tokens) => (stored.tokens = tokens),
  codeVerifier: () => stored.verifier,
  saveCodeVerifier: (verifier) => (stored.verifier = verifier),
  discoveryState: () => stored.discovery,
  saveDiscoveryState: (discovery) => (stored.discovery = discovery),
  redirectToAuthorization: (url) => console.log(url.href),
};
const createTransport = () => new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });

const client = new Client({ name: "test", version: "1" });
const transport = createTransport();
await client.connect(transport).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
const [request] = await callback;
await transport.finishAuth(new URL(request.url, redirectUrl).searchParams);
await client.connect(createTransport());
console.log((await client.callTool({ name: "grc_list_frameworks" })).structuredContent.total);
await client.close();
listener.close().closeAllConnections();
