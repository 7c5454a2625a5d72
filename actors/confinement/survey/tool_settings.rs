//! Reads git's and the package managers' settings: their credentials, their mirrors, their proxy and the files they
//! name.

use std::{path::PathBuf, sync::LazyLock};

use regex::Regex;

use super::{Survey, read_settings};
use crate::{
    adapters::process::Environment,
    confinement::{network::names_a_proxy, shown::entries, tool_paths::Kind},
    model::{
        Destination,
        secret::{Secret, assignments, is_secret_name, secret_parts, without_credentials_in_urls},
    },
};

/// The package managers' files of settings for the whole machine.
const OF_THE_MACHINE: [&str; 5] = [
    "/etc/pip.conf",
    "/etc/npmrc",
    "/etc/uv/uv.toml",
    "/etc/conda/.condarc",
    "/etc/maven/settings.xml",
];
/// The prefixes of the package managers' variables that can name a mirror, separated by spaces.
const TOOLS: &str = "PIP_ UV_ POETRY_ PIPENV_ PDM_ CONDA_ MAMBA_ NPM_ PNPM_ YARN_ BUN_ COREPACK_ NVM_ NODE_MIRROR CARGO_ RUSTUP_ \
    GOPROXY GOSUMDB MVNW_ MAVEN_ GRADLE_ BUNDLE_MIRROR NUGET_ HF_ENDPOINT PLAYWRIGHT_DOWNLOAD PUPPETEER_DOWNLOAD";
/// How many files of settings are read. git's files may include others, which may include more.
const MOST_FILES: usize = 100;

/// The element in which Maven keeps its logins.
static MAVEN_SERVERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)<servers>.*?</servers>").expect("a valid regex"));
/// The element in which Maven keeps its proxies.
static MAVEN_PROXIES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)<proxies>.*?</proxies>").expect("a valid regex"));

impl Survey<'_> {
    /// Reads each tool's file of settings, and the files that those include.
    pub(super) fn look_at_tool_settings(&mut self) {
        let tools = self.found.tool_paths.iter().filter(|tool| tool.kind == Kind::Settings);
        let mut unread: Vec<_> = tools.map(|tool| tool.users.clone()).collect();
        unread.extend(OF_THE_MACHINE.map(PathBuf::from));
        for tool in self
            .found
            .tool_paths
            .iter()
            .filter(|tool| tool.users.ends_with("init.d"))
        {
            unread.extend(entries(&tool.users));
        }
        while let Some(file) = unread.pop() {
            let Some((real, text)) = self.found.shown.follow(&file).zip(read_settings(&file)) else {
                continue;
            };
            if self.found.settings_files.len() < MOST_FILES && !self.found.settings_files.contains_key(&real) {
                unread.extend(self.look_at_one_file(&file, &text));
                self.found.settings_files.insert(real, text);
            }
        }
    }

    /// Collects the secrets, the proxy, the mirrors and the needed files that one file names. Returns the files that it
    /// includes.
    fn look_at_one_file(&mut self, file: &std::path::Path, text: &str) -> Vec<PathBuf> {
        let source = file.to_string_lossy();
        let mut included = Vec::new();
        self.secrets.extend(Secret::in_text(text, &source));
        for secret in secrets_in_elements(text) {
            self.secrets.extend(Secret::whole(&source, &text[secret]));
        }
        let in_force = without_comments(text);
        for assignment in assignments(&in_force) {
            let text_before = &in_force[..assignment.value.start];
            let name = assignment.name;
            let value = &in_force[assignment.value];
            let path = self.settings.path_from(file.parent().unwrap_or(file), value);
            if is_a_credential(name) {
                self.secrets
                    .extend(Secret::whole(&source, value.rsplit(' ').next().unwrap_or(value)));
            } else if name.replace(['-', '_'], "").eq_ignore_ascii_case("noproxy") {
                self.found.hosts_without_proxy.get_or_insert_with(|| value.to_owned());
            } else if names_a_proxy(name) && value.contains(':') && !is_in_a_section_for_one_url(text_before) {
                self.found.proxy.get_or_insert_with(|| value.to_owned());
            } else if name == "path" && path.is_file() {
                self.found.shown.add(&path);
                included.push(path);
            } else if names_a_needed_file(name) && !value.is_empty() {
                self.found.shown.add(&path);
            }
        }
        // git's own settings name remotes, which are no mirrors.
        if !source.contains("git/config") && !source.contains("gitconfig") {
            let mirrors = servers_named_in(&without_credentials(&in_force, true));
            self.found.mirrors.extend(mirrors);
        }
        included
    }
}

/// Whether the text ends inside a section of git's such as `[http "https://example.com"]` or `[remote "origin"]`.
fn is_in_a_section_for_one_url(text_before: &str) -> bool {
    let header = text_before
        .rfind("\n[")
        .map_or(text_before, |at| &text_before[at + 1..]);
    header.starts_with("[http \"") || header.starts_with("[remote \"")
}

/// Where the text has the value of an XML element whose name is a credential's, such as `<gpg.passphrase>`.
fn secrets_in_elements(text: &str) -> Vec<std::ops::Range<usize>> {
    static ELEMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"<(?:[\w.-]*\.)?([\w-]+)>([^<$]+)</").expect("a valid regex"));
    let mut secrets = Vec::new();
    for element in ELEMENT.captures_iter(text) {
        if let Some(value) = element.get(2)
            && (is_a_credential(&element[1]) || element[1].eq_ignore_ascii_case("passphrase"))
        {
            secrets.push(value.range());
        }
    }
    secrets
}

fn without_comments(text: &str) -> String {
    static COMMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^[ \t]*[#;].*$|<!--(?s:.*?)-->").expect("a valid regex"));
    COMMENT.replace_all(text, "").into_owned()
}

fn is_a_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["_auth", "extraheader", "npmauthident"].contains(&name.as_str()) || is_secret_name(&name)
}

/// Whether a setting of this name holds a path that the tool needs, such as a certificate, a list of files to ignore, a
/// folder of hooks or a folder of packages.
fn names_a_needed_file(name: &str) -> bool {
    const NAMES: &str = "cafile cert cainfo sslcainfo ssl_verify excludesfile attributesfile hookspath template templatedir \
        find-links store-dir";
    NAMES.split_whitespace().any(|known| name.eq_ignore_ascii_case(known))
}

/// The text of a file of settings, less its credentials. With `is_proxied` it loses its proxies too, since a job can
/// reach only ours.
pub(in crate::confinement) fn without_credentials(text: &str, is_proxied: bool) -> String {
    let mut text = without_credentials_in_urls(&MAVEN_SERVERS.replace_all(text, ""));
    if is_proxied {
        text = MAVEN_PROXIES.replace_all(&text, "").into_owned();
    }
    for secret in secrets_in_elements(&text).into_iter().rev() {
        text.replace_range(secret, "");
    }
    let mut kept = String::new();
    for line in text.split_inclusive('\n') {
        let must_go = assignments(line).into_iter().any(|assignment| {
            let name = assignment.name;
            let value = &line[assignment.value];
            let is_about_a_proxy = names_a_proxy(name) || name.ends_with("proxyHost") || name.ends_with("proxyPort");
            is_a_credential(name) || !secret_parts(name, value).is_empty() || is_proxied && is_about_a_proxy
        });
        if !must_go {
            kept += line;
        }
    }
    kept
}

/// The server of each `http` and `https` URL in the text.
pub(in crate::confinement) fn servers_named_in(text: &str) -> Vec<Destination> {
    static URL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"https?://[^\s/"'<>,|]+"#).expect("a valid regex"));
    let urls = URL.find_iter(text).filter_map(|url| url.as_str().parse().ok());
    urls.filter_map(|url| Destination::of_url(&url)).collect()
}

/// The servers that the package managers' variables name.
pub(in crate::confinement) fn mirrors_in_variables(variables: &Environment) -> Vec<Destination> {
    let mut mirrors = Vec::new();
    for (name, value) in variables {
        let name = name.to_string_lossy().to_ascii_uppercase();
        if TOOLS.split_whitespace().any(|tool| name.starts_with(tool)) && !names_a_proxy(&name) {
            mirrors.extend(servers_named_in(&value.to_string_lossy()));
        }
    }
    mirrors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_keep_their_mirrors_and_lose_their_credentials_and_proxies() {
        for (text, expected) in [
            (
                "registry=https://npm.invalid/\r\n//npm.invalid/:_authToken=q8Zr41mXw0Lp\r\n_auth=bWU6eA==\r\nhttps-proxy=http://p:1\r\n",
                "registry=https://npm.invalid/\r\n",
            ),
            (
                "[global]\nindex-url = https://me:q8Zr41mXw0Lp@pypi.invalid/simple\n",
                "[global]\nindex-url = https://pypi.invalid/simple\n",
            ),
            (
                "[user]\n\tname = Me\n[http]\n\textraHeader = Authorization: Basic bWU6eA==\n",
                "[user]\n\tname = Me\n[http]\n",
            ),
            (
                "<settings><servers>\n<password>x</password>\n</servers><mirror/></settings>",
                "<settings><mirror/></settings>",
            ),
            (
                "GOPROXY=https://go.invalid,direct\n",
                "GOPROXY=https://go.invalid,direct\n",
            ),
        ] {
            assert_eq!(without_credentials(text, true), expected);
        }
    }
}
