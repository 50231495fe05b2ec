//! Checks a response body for stack traces, debug pages, directory listings and secrets.

use super::checks::*;
use crate::prelude::*;

/// Each pattern requires a stack frame, so that prose about errors does not match. Newlines may be JSON-escaped.
static STACK_TRACES: SignatureSet = SignatureSet::new(&[
    (
        "Python",
        r#"Traceback \(most recent call last\):(\s|\\n|<br ?/?>|", ?")*File [^\n,]+, line [0-9]+"#,
    ),
    (
        "Java",
        r"(\s|\\t)at [\w$./]+\.[\w$<>]+\(\w+\.(java|kt|scala):[0-9]+\)",
    ),
    (
        ".NET",
        r" at [\w.<>`]+\([^)\n]*\) in [^\n]+?\.(cs|vb):line [0-9]+|<b>Stack Trace:</b>",
    ),
    (
        "Node.js",
        r"(  |&nbsp;)at [\w.<> \[\]]*\(?(file://)?/[\w./@-]+\.[cm]?[jt]s:[0-9]+:[0-9]+",
    ),
    (
        "PHP",
        r"(Fatal error|Parse error|Warning|Notice)(</b>)?: [^\n]+? in (<b>)?\S+\.php(</b>)?( on line |:)(<b>)?[0-9]+",
    ),
    ("Ruby", r"[\w./-]+\.rb:[0-9]+:in (`|'|&#39;)"),
    ("Go", r"goroutine [0-9]+ \[running\]:"),
]);

static DEBUG_PAGES: SignatureSet = SignatureSet::new(&[
    (
        "Django",
        r"seeing this (error|page) because (you have )?<[^>]+>\s*DEBUG ?= ?True",
    ),
    ("Werkzeug", r"// Werkzeug Debugger\s*</title>"),
    ("Rails", r"<title>Action Controller: Exception caught"),
    ("Symfony", r"<title>Symfony Profiler"),
    (
        "phpinfo",
        r"<title>(PHP [0-9.]+[^<]* - )?phpinfo\(\)</title>",
    ),
    (
        "Apache status",
        r"<h1>Apache Server (Status for|Information)",
    ),
    (
        "nginx status",
        r"\AActive connections: [0-9]+\s+server accepts handled requests",
    ),
    (
        "Spring Actuator",
        r#"\A\s*\{\s*"(activeProfiles|propertySources)"\s*:\s*\["#,
    ),
    ("Go pprof", r"<title>/debug/pprof/</title>"),
    ("Go expvar", r#"(?m)^"memstats": \{"Alloc""#),
]);

static DIRECTORY_LISTINGS: SignatureSet = SignatureSet::new(&[(
    "listing",
    r"(?i)<(title|h1)>\s*(Index of|Directory listing for|listing directory) \[?/[^<]*|>\[To Parent Directory\]<",
)]);

static SERVER_FOOTERS: SignatureSet = SignatureSet::new(&[(
    "server",
    r"<(center|address|h3)>(nginx|openresty|Apache|Apache Tomcat)/[0-9][0-9.]+",
)]);

pub fn inspect_body(collector: &Collector, page: &Page) {
    for (check, signatures) in [(STACK_TRACE, &STACK_TRACES), (DEBUG_PAGE, &DEBUG_PAGES)] {
        if let Some((name, text)) = signatures.find(page.body()) {
            collector.record_finding(check, name, &page.url, text);
        }
    }
    if let Some((_, text)) = DIRECTORY_LISTINGS
        .find(page.body())
        .filter(|_| page.is_success())
    {
        collector.record_finding(LISTING, "", &page.url, text);
    }
    if let Some((name, text)) = SERVER_FOOTERS
        .find(page.body())
        .filter(|_| page.status() >= 400)
    {
        collector.record_finding(VERSION, name, &page.url, text);
    }
    for kind in secrets::find_secret_kinds(page.body()) {
        collector.record_finding(SECRET, kind, &page.url, format_args!("{kind} [masked]"));
    }
}
