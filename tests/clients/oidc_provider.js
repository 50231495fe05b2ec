// A certified OpenID provider on loopback. It accepts any login, and gives it the claims of the second argument.
import { createServer } from "node:http";
import Provider from "oidc-provider";

const claims = JSON.parse(process.argv[3]);
const server = createServer();
await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
const issuer = `http://127.0.0.1:${server.address().port}`;
const client = { application_type: "native", redirect_uris: ["http://127.0.0.1/console/callback"] };
const provider = new Provider(issuer, {
  clients: [
    { ...client, client_id: "public", token_endpoint_auth_method: "none" },
    { ...client, client_id: "confidential", client_secret: process.argv[2], token_endpoint_auth_method: "client_secret_post" },
  ],
  pkce: { required: () => true },
  claims: { openid: ["sub", ...Object.keys(claims)], profile: [], email: [] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...claims }) }),
});
server.on("request", provider.callback());
console.log(issuer);
