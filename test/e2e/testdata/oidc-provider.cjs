// An OpenID Connect provider on loopback, from the certified library oidc-provider, with its own pages for
// signing in and consenting. Any password will do. It takes its port and the console's callback.
const [port, callback] = process.argv.slice(2);

const people = {
  ann: { email: 'ann@example.com', email_verified: true, groups: ['finance'] },
  sam: { email: 'sam@example.com', email_verified: true, groups: ['support'] },
  tom: { email: 'tom@acme.example', email_verified: true, groups: ['customers'], org: 'acme' },
  eve: { email: 'eve@example.com', email_verified: true, groups: [] },
};

import(require.resolve('oidc-provider')).then(({ default: Provider }) => {
  new Provider(`http://127.0.0.1:${port}`, {
    clients: [{ client_id: 'quotaledger', client_secret: 'client-secret', redirect_uris: [callback] }],
    claims: { openid: ['sub'], email: ['email', 'email_verified'], profile: ['groups', 'org'] },
    // The console reads claims from the ID token, where this library puts them only if told to.
    conformIdTokenClaims: false,
    pkce: { required: () => true },
    findAccount: (_, sub) => people[sub] && { accountId: sub, claims: () => ({ sub, ...people[sub] }) },
  }).listen(Number(port), '127.0.0.1');
});
