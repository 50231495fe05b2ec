//! The checks of the `dast` and `api` scans.

crate::check::checks! {
    CSP_MISSING = ("csp-missing", Medium, 693, Configuration, "No Content-Security-Policy",
        "Send a Content-Security-Policy header, starting from `default-src 'self'`.");
    CSP_WEAK = ("csp-weak", Medium, 693, Configuration, "The Content-Security-Policy lets injected scripts run",
        "Limit `script-src` to named hosts, nonces or hashes, without 'unsafe-inline' or 'unsafe-eval'.");
    FRAMING = ("framing-allowed", Medium, 1021, Configuration, "Any site can frame the page",
        "Add `frame-ancestors 'self'` to the Content-Security-Policy header, or send `X-Frame-Options: DENY`.");
    NOSNIFF = ("nosniff-missing", Low, 693, Configuration, "Browsers may guess the content type",
        "Send `X-Content-Type-Options: nosniff`.");
    HSTS = ("hsts-missing", Low, 319, Transit, "No Strict-Transport-Security",
        "Send `Strict-Transport-Security: max-age=31536000`.");
    REFERRER = ("referrer-unsafe", Low, 200, Disclosure, "Full URLs are sent to other sites as the referrer",
        "Send `Referrer-Policy: strict-origin-when-cross-origin`, or no such header.");
    VERSION = ("version-leak", Low, 497, Disclosure, "Responses name the software in use",
        "Remove the header or its version, as with nginx's `server_tokens off`.");
    COOKIE_SECURE = ("cookie-not-secure", Low, 614, Sessions, "A cookie lacks Secure",
        "Add `Secure`, so that the cookie is never sent unencrypted.");
    COOKIE_HTTP_ONLY = ("cookie-not-httponly", Low, 1004, Sessions, "A cookie lacks HttpOnly",
        "Add `HttpOnly`, so that scripts cannot read the cookie.");
    COOKIE_SAME_SITE = ("cookie-not-samesite", Low, 1275, Sessions, "A cookie lacks a SameSite restriction",
        "Add `SameSite=Lax` or `SameSite=Strict`.");
    CORS_CREDENTIALS = ("cors-credentials", High, 942, Access, "Any site can read a signed-in user's responses",
        "Compare the Origin header with a list of exact origins, and never allow `null`.");
    CORS_OPEN = ("cors-open", Low, 942, Access, "Any site can read the responses",
        "Unless the content is public, name the allowed origins in Access-Control-Allow-Origin.");
    PLAIN_HTTP = ("plain-http", Medium, 319, Transit, "The site is served without TLS",
        "Serve it over HTTPS, and redirect HTTP there.");
    PLAIN_LOOPBACK = ("plain-http-loopback", Info, 319, Transit, "The site is served without TLS, on loopback",
        "Serve it over HTTPS wherever it is reached through a network.");
    CERTIFICATE_DATES = ("certificate-expired", High, 298, Transit, "The certificate has expired or is not yet valid",
        "Renew the certificate, and automate its renewal.");
    CERTIFICATE_EXPIRING = ("certificate-expiring", Low, 298, Transit, "The certificate is about to expire",
        "Renew the certificate, and automate its renewal.");
    CERTIFICATE_NAME = ("certificate-wrong-name", High, 297, Transit, "The certificate is for another name",
        "Issue a certificate that lists this host among its subject alternative names.");
    CERTIFICATE_UNTRUSTED = ("certificate-untrusted", High, 295, Transit, "The certificate is not trusted",
        "Use a certificate from a trusted authority, and send its intermediate certificates with it.");
    OLD_TLS = ("tls-old-version", Medium, 327, Transit, "TLS older than 1.2 is accepted",
        "Allow only TLS 1.2 and 1.3.");
    MIXED_CONTENT = ("mixed-content", Medium, 319, Transit, "An HTTPS page loads from or submits to plain HTTP",
        "Use https URLs for scripts, styles, frames, media and form actions.");
    INTEGRITY = ("script-without-integrity", Info, 353, Configuration, "Another site's script is loaded unchecked",
        "Add an `integrity` attribute, or serve the script yourself.");
    CSRF = ("form-without-csrf-token", Medium, 352, Sessions, "A form has no CSRF token",
        "Put an unpredictable token in the form, and check it on the server.");
    LISTING = ("directory-listing", Medium, 548, Disclosure, "Directories are listed",
        "Turn listings off, as with nginx's `autoindex off`.");
    STACK_TRACE = ("stack-trace", Medium, 209, Disclosure, "A response shows a stack trace",
        "Log errors on the server, and respond with a plain message.");
    DEBUG_PAGE = ("debug-page", High, 489, Configuration, "A debug or status page is open",
        "Turn debug mode off in production, and put status pages behind a sign-in.");
    SECRET = ("secret-leak", High, 200, Credentials, "A response holds a secret",
        "Revoke the secret, and keep it out of responses and of files that are served.");
    REPOSITORY = ("exposed-repository", High, 527, Access, "Version control files are served",
        "Deploy without the directory or deny it, and rotate any secret in its history.");
    SETTINGS_FILE = ("exposed-settings", Critical, 538, Credentials, "A file of settings or credentials is served",
        "Move the file out of the served directory, and rotate what it holds.");
    BACKUP = ("exposed-backup", High, 530, Access, "A backup is served",
        "Delete it from the served directory, and rotate any secret in it.");
    REFLECTED_MARKUP = ("reflected-markup", High, 79, Input, "A parameter comes back as markup",
        "Escape the value for its output context.");
    OPEN_REDIRECT = ("open-redirect", Medium, 601, Input, "A parameter redirects to any site",
        "Redirect only to paths on this site, or to a list of allowed URLs.");
    SQL_ERROR = ("sql-error", High, 89, Input, "A quote in a parameter causes an SQL error",
        "Pass the value as a bound parameter of the query.");
    CREDENTIAL_IN_URL = ("credential-in-url", Medium, 598, Credentials, "A credential is sent in a URL",
        "Send it in a header or a body: URLs are kept in logs and in browsers' history.");
    NO_CREDENTIAL = ("api-no-credential", High, 306, Authentication, "A secured operation responds with no credential",
        "Check the credential before the handler runs, or mark the operation public with `security: []`.");
    ANY_CREDENTIAL = ("api-any-credential", Critical, 287, Authentication,
        "A secured operation accepts a forged credential",
        "Verify the credential's value, not only its presence.");
    UNSIGNED_JWT = ("api-unsigned-jwt", Critical, 347, Authentication, "A secured operation accepts an unsigned JWT",
        "Verify every token's signature against a fixed list of algorithms that lacks `none`.");
    INTROSPECTION = ("graphql-introspection", Medium, 200, Disclosure, "GraphQL introspection is on",
        "Turn introspection off in production, or require a credential for it.");
}
