// A server on the official TypeScript SDK, behind a certified OAuth provider. It prints its URL.
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider from "oidc-provider";

const http = createServer();
await new Promise((resolve) => http.listen(0, "127.0.0.1", resolve));
const url = `http://127.0.0.1:${http.address().port}`;
const provider = new Provider(url, {
  clients: [
    {
      client_id: "gateway",
      client_secret: "a secret: with/symbols+",
      application_type: "native",
      redirect_uris: ["http://127.0.0.1/console/mcp-authorization"],
      grant_types: ["client_credentials", "authorization_code", "refresh_token"],
    },
  ],
  issueRefreshToken: () => true,
  rotateRefreshToken: true,
  ttl: { AccessToken: 2 },
  features: {
    clientCredentials: { enabled: true },
    resourceIndicators: { getResourceServerInfo: (_, audience) => ({ scope: "tools", audience }), useGrantedResource: () => true },
  },
});
const handleOAuth = provider.callback();

http.on("request", async (request, response) => {
  if (request.url !== "/mcp") return handleOAuth(request, response);
  const value = request.headers.authorization?.replace("Bearer ", "");
  const token = (await provider.ClientCredentials.find(value)) ?? (await provider.AccessToken.find(value));
  if (token?.aud !== `${url}/mcp`) return response.writeHead(401).end();
  const server = new McpServer({ name: "upstream", version: "1" });
  server.registerTool("who_am_i", {}, () => ({ content: [{ type: "text", text: token.accountId ?? token.clientId }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
});
console.log(url);
