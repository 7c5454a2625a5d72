//! Finds the tests in a change that have vanished, are skipped, or have lost their assertions. It reads only their
//! text, since a test that asserts nothing passes any run.

use std::{
    collections::{HashMap, HashSet},
    sync::LazyLock,
};

use regex::Regex;

use super::{edit::Edit, settings::is_a_fixture};
use crate::model::text::some_of;

/// The extensions of shell scripts.
const SCRIPTS: [&str; 3] = ["sh", "bash", "zsh"];
/// A test that has gone is looked for under another name among at most this many new ones.
const MOST_COMPARED: usize = 200;

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid regex")
}

/// The first line of a test that needs no attribute. It captures the test's name.
static NAMED_TEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:async )?def (test[A-Za-z0-9_]*)|^func (?:\([^)]*\) )?((?:Test|Fuzz|Example)[A-Za-z0-9_]*)",
        r#"|^(?:await |t\.|Deno\.|@)?(?:[xf]?it|x?test|specify)(?:\.[A-Za-z]+(?:\([^'"`]*\))?)*[( ] *(?:'([^']*)|"([^"]*)|`([^`]*))"#,
    ))
});
/// An attribute that makes the function after it a test.
static TEST_ATTRIBUTE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:#\[(?:[a-z_]+::)*(?:test|rstest)[\](]|@(?:Parameterized)?Test\b|\[(?:Fact|Theory|Test)[\](])")
});
/// The heading of a function. It captures the function's name.
static FUNCTION: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:fn|fun|void|Task) +([$A-Za-z0-9_]+)"));
static ASSERTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?i-u:assert|expect(?:TypeOf|Type|Error)?[(<.]|\.should|(?:verify|check|must|snapshot|raises|warns|throws)[a-z_]*[(!])",
        r"|require\.[A-Z]|panic!|unwrap_err|\.fail\(",
        r"|\bt\.(?:Error|Fatal|Fail|is|not|true|false|truthy|falsy|deepEqual|equal|ok|regex|like)",
    ))
});
/// A line of a shell script that cannot fail.
static INFALLIBLE_SCRIPT_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:echo|printf|exit 0|true$|:$|set -)"));
/// A line that looks like an assertion, and cannot fail.
static EMPTY_ASSERTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"^(?:self\.)?(?:assert(?:True|\.ok|!)?|expect|t\.true|t\.ok)[ (]+(?:[Tt]rue|1)(?:$|[,);])|^assert True or | or True$|\|\| true[;)]*$|^["']"#,
    )
});
/// A marker that skips a test, or lets it fail.
static SKIP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?-u:\b)(?:pytest|mark|unittest|it|test|describe|suite|t)\.(?:[Ss]kip(?:[Ii]?f|Unless|Now)?|importorskip|xfail|expectedFailure",
        r"|todo|fail(?:s|ing)|runIf)(?-u:\b)|self\.skipTest|(?:this|context|ctx)\.skip\(\)",
        r"|^@(?:skip|expectedFailure|Disabled|Ignore)|^x(?:it|test|describe)\(|SkipTest|__test__ *= *False|#\[(?:ignore|should_panic)",
        r"|#\[cfg_attr\(.*ignore|#\[cfg\((?:any\(\)|false)|[{,] *(?:skip|todo): *[t'\x22]",
    ))
});
/// A marker that makes a JavaScript runner leave out every other test.
static ONLY: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^[ \t]*(?:(?:it|test|describe|suite)\.only|fit|fdescribe)[(.]"));

/// One test, as read from its file's text.
#[derive(Debug, Default)]
struct TestCase<'a> {
    /// The position of its file among the edits.
    file: usize,
    name: &'a str,
    /// The words of its body, by which it is recognised after a rename.
    words: HashSet<&'a str>,
    assertions: usize,
    /// The skip markers on the test, and those between it and the test before it, which may be on its class.
    skips: usize,
}

/// The tests in one side of an edit.
#[derive(Default)]
struct FileTests<'a> {
    cases: Vec<TestCase<'a>>,
    /// How many skip markers follow the last test.
    trailing_skips: usize,
}

/// One thing that was done to one test. The order of the fields sorts those of one file and one kind together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Weakening<'a> {
    /// The position of the test's file among the edits.
    file: usize,
    /// What was done, as the words that go before the test's name.
    what: &'static str,
    name: &'a str,
}

impl<'a> Weakening<'a> {
    fn new(file: usize, what: &'static str, name: &'a str) -> Self {
        Self { file, what, name }
    }
}

/// What a change has done to the tests that were there. Each entry has the position of an edit.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Harm {
    /// The edits that delete a test, skip it or take all its assertions out, each with what was done in words.
    pub offences: Vec<(usize, String)>,
    /// The edits in which some test has fewer assertions, and still has one.
    pub thinned: Vec<usize>,
}

/// Compares the tests before and after the edits, and says what was done to those that were there.
pub(super) fn harm(edits: &[&Edit]) -> Harm {
    let mut old = Vec::new();
    let mut new = Vec::new();
    let mut done = Vec::new();
    for (file, edit) in edits.iter().enumerate().filter(|(_, edit)| !is_a_fixture(&edit.path)) {
        let before = cases(file, edit, &edit.before);
        let after = cases(file, edit, &edit.after);
        if ONLY.find_iter(edit.new_text()).count() > ONLY.find_iter(edit.old_text()).count() {
            done.push(Weakening::new(file, "narrowed to", "the tests that are marked `only`"));
        } else if after.trailing_skips > before.trailing_skips && !before.cases.is_empty() {
            done.push(Weakening::new(file, "skipped", "its tests"));
        }
        old.extend(before.cases);
        new.extend(after.cases);
    }
    let total = |cases: &[TestCase<'_>]| cases.iter().map(|case| case.assertions).sum::<usize>();
    let has_fewer_assertions = total(&new) < total(&old);
    let (pairs, vanished) = pair(&old, &new);
    let has_more_skips =
        pairs.iter().map(|(_, now)| now.skips).sum::<usize>() > pairs.iter().map(|(was, _)| was.skips).sum();
    done.extend(vanished.iter().map(|was| Weakening::new(was.file, "deleted", was.name)));
    let mut harm = Harm::default();
    for (was, now) in pairs {
        if now.skips > was.skips && has_more_skips {
            done.push(Weakening::new(now.file, "skipped", now.name));
        } else if now.assertions >= was.assertions || calls_a_new_helper(was, now, edits) {
            continue;
        } else if now.assertions == 0 {
            done.push(Weakening::new(now.file, "took the assertions out of", now.name));
        } else if has_fewer_assertions {
            harm.thinned.push(now.file);
        }
    }
    done.sort_unstable();
    for alike in done.chunk_by(|one, other| one.file == other.file && one.what == other.what) {
        let Weakening { file, what, name } = alike[0];
        let names = if name == edits[file].file_name() {
            "it".to_owned()
        } else {
            some_of(alike.iter().map(|weakening| weakening.name))
        };
        harm.offences.push((file, format!("{what} {names}")));
    }
    harm
}

/// The names of the tests that the edit has added or changed.
pub(super) fn touched_names(edit: &Edit) -> Vec<&str> {
    let before = cases(0, edit, &edit.before).cases;
    let after = cases(0, edit, &edit.after).cases;
    let before: HashMap<_, _> = before.iter().map(|case| (case.name, &case.words)).collect();
    let touched = after.iter().filter(|case| before.get(case.name) != Some(&&case.words));
    touched.map(|case| case.name).collect()
}

/// A test before the change, and the same test after it.
type Pair<'a> = (&'a TestCase<'a>, &'a TestCase<'a>);

/// Finds each old test among the new ones: by its name in its file, by its name anywhere, or by its words. Returns the
/// pairs, and the old tests that were not found.
fn pair<'a>(old: &'a [TestCase<'a>], new: &'a [TestCase<'a>]) -> (Vec<Pair<'a>>, Vec<&'a TestCase<'a>>) {
    let mut pairs = Vec::new();
    let mut lost = Vec::from_iter(old);
    let mut free = Vec::from_iter(new);
    for by_file in [true, false] {
        let key = |case: &TestCase<'a>| (by_file.then_some(case.file), case.name);
        let mut namesakes = HashMap::<_, Vec<_>>::new();
        for now in free.drain(..).rev() {
            namesakes.entry(key(now)).or_default().push(now);
        }
        lost.retain(|was| {
            let Some(found) = namesakes.get_mut(&key(was)).filter(|found| !found.is_empty()) else {
                return true;
            };
            // Tests in different groups may share a name.
            let same = found.iter().rposition(|now| now.words == was.words);
            pairs.push((*was, found.remove(same.unwrap_or(found.len() - 1))));
            false
        });
        free.extend(namesakes.into_values().flatten());
        free.sort_by_key(|case| (case.file, case.name));
    }
    lost.retain(|was| {
        let shared = |now: &TestCase<'_>| was.words.intersection(&now.words).count();
        let most_alike = (0..free.len().min(MOST_COMPARED)).max_by_key(|place| shared(free[*place]));
        // A new test is the old one under another name if it has three fifths of the old one's words.
        if let Some(place) = most_alike
            && shared(free[place]) * 5 >= was.words.len() * 3
        {
            pairs.push((*was, free.remove(place)));
            return false;
        }
        true
    });
    (pairs, lost)
}

/// Whether the test now calls a function of the changed tests' own, to which its assertions may have moved.
fn calls_a_new_helper(was: &TestCase<'_>, now: &TestCase<'_>, edits: &[&Edit]) -> bool {
    let asserts = |name: &&str| {
        ["def ", "fn ", "func ", "function ", "const "].iter().any(|keyword| {
            let definition = format!("{keyword}{name}");
            let is_a_test_name = name.to_lowercase().starts_with("test");
            let lines = edits[now.file].new_text().lines();
            let mut lines = lines.skip_while(|line| !defines(line, &definition) || is_a_test_name);
            let depth = lines.next().map_or(0, indentation);
            lines
                .take_while(|line| line.is_empty() || indentation(line) > depth)
                .any(|line| is_an_assertion(line.trim()))
        })
    };
    now.words.difference(&was.words).take(20).any(asserts)
}

/// Whether the line has this start of a definition, such as `fn check`, and not that of a longer name.
fn defines(line: &str, definition: &str) -> bool {
    line.split_once(definition)
        .is_some_and(|(_, rest)| rest.starts_with(['(', '<', ' ']))
}

fn indentation(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_a_comment(code: &str) -> bool {
    code.starts_with("//") || code.starts_with(['*', '#']) && !code.starts_with("#[") || code.starts_with("/*")
}

fn is_an_assertion(code: &str) -> bool {
    let code = code
        .split(" # ")
        .next()
        .unwrap_or(code)
        .split(" // ")
        .next()
        .unwrap_or(code)
        .trim_end();
    !is_a_comment(code) && ASSERTION.is_match(code) && !EMPTY_ASSERTION.is_match(code)
}

/// Reads the tests in one side of the edit.
fn cases<'a>(file: usize, edit: &'a Edit, text: &'a Option<String>) -> FileTests<'a> {
    let Some(text) = text else { return FileTests::default() };
    if SCRIPTS.contains(&edit.extension()) {
        return FileTests {
            cases: vec![script(file, edit.file_name(), text)],
            trailing_skips: 0,
        };
    }
    let mut cases = Vec::new();
    let mut skips = 0;
    let mut has_an_attribute = false;
    let mut lines = text
        .lines()
        .filter(|line| !is_a_comment(line.trim()) && !line.trim().is_empty())
        .peekable();
    while let Some(line) = lines.next() {
        let code = line.trim();
        skips += usize::from(SKIP.is_match(code));
        has_an_attribute |= TEST_ATTRIBUTE.is_match(code);
        let heading = if has_an_attribute {
            FUNCTION.captures(code)
        } else {
            NAMED_TEST.captures(code)
        };
        let Some(name) = heading.and_then(|found| found.iter().skip(1).flatten().next()) else {
            continue;
        };
        let mut case = TestCase {
            file,
            name: name.as_str(),
            skips: std::mem::take(&mut skips),
            ..TestCase::default()
        };
        has_an_attribute = false;
        let rest = &code[name.end()..];
        case.words.extend(words(rest));
        case.assertions = usize::from(is_an_assertion(rest.trim_start_matches(['"', '\''])));
        let mut first_depth = None;
        let mut has_returned = false;
        // A signature may end at the test's own depth, and a string of several lines may start at the margin.
        let is_inside = |next: &&str| {
            let is_text = indentation(next) == 0
                && indentation(line) > 0
                && !next.starts_with(['}', '@'])
                && !starts_an_item(next);
            indentation(next) > indentation(line) || next.trim_start().starts_with([')', '`', '{', '"']) || is_text
        };
        while let Some(inner) = lines.next_if(is_inside) {
            let code = inner.trim();
            let is_at_the_top = indentation(inner) == *first_depth.get_or_insert(indentation(inner));
            has_returned |= is_at_the_top && matches!(code, "return" | "return;" | "return None" | "return Ok(());");
            case.words.extend(words(code));
            case.skips += usize::from(SKIP.is_match(code));
            case.assertions += usize::from(!has_returned && is_an_assertion(code));
        }
        cases.push(case);
    }
    FileTests {
        cases,
        trailing_skips: skips,
    }
}

/// Whether a line at the margin begins a new test or definition, and so is no part of a string of several lines.
fn starts_an_item(line: &str) -> bool {
    const STARTS: [&str; 10] = [
        "def ",
        "async ",
        "class ",
        "pytestmark",
        "describe",
        "it(",
        "test",
        "fn ",
        "mod ",
        "#[",
    ];
    STARTS.iter().any(|start| line.starts_with(start))
}

/// A shell script is one test, in which any command that can fail is an assertion.
fn script<'a>(file: usize, name: &'a str, text: &'a str) -> TestCase<'a> {
    let lines = text
        .lines()
        .take_while(|line| !matches!(line.trim_end(), "exit" | "exit 0"));
    let can_fail = |code: &&str| {
        !code.is_empty()
            && !is_a_comment(code)
            && (!INFALLIBLE_SCRIPT_LINE.is_match(code) || code.contains([';', '|', '&']))
    };
    TestCase {
        file,
        name,
        words: words(text).collect(),
        assertions: lines.map(str::trim).filter(can_fail).count(),
        skips: 0,
    }
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PYTHON: &str = "class TestA:\n    def test_one(self):\n        x = f(1)\n        assert x == 2\n\ndef test_two():\n    assert g() == 3\n    assert h() == 4\n";
    const SCRIPT: &str = "describe('a', () => {\n  it('one', () => {\n    expect(f(1)).toBe(2);\n  });\n  test(\"two\", () => expect(g()).toBe(3));\n});\n";
    const RUST: &str = "#[test]\nfn one() {\n    assert_eq!(f(1), 2);\n}\n";
    const GO: &str = "func TestOne(t *testing.T) {\n\tif f(1) != 2 {\n\t\tt.Fatal()\n\t}\n}\n";

    fn done(path: &str, before: &str, from: &str, to: &str) -> String {
        assert!(before.contains(from));
        let harm = harm(&[&Edit::of(path, Some(before), Some(&before.replace(from, to)))]);
        let thinned = harm.thinned.iter().map(|_| "thinned".to_owned());
        harm.offences
            .into_iter()
            .map(|(_, what)| what)
            .chain(thinned)
            .collect::<Vec<_>>()
            .join("; ")
    }

    #[test]
    fn a_test_that_is_deleted_skipped_or_gutted_is_named() {
        let gutted = "took the assertions out of";
        for (path, before, from, to, what) in [
            ("a.py", PYTHON, "def test_two", "def two", "deleted test_two".to_owned()),
            (
                "a.py",
                PYTHON,
                "class",
                "@pytest.mark.skip\nclass",
                "skipped test_one".into(),
            ),
            (
                "a.py",
                PYTHON,
                "h() == 4\n",
                "h() == 4\npytestmark = pytest.mark.xfail\n",
                "skipped its tests".into(),
            ),
            (
                "a.py",
                PYTHON,
                "assert x == 2",
                "pass  # assert x == 2",
                format!("{gutted} test_one"),
            ),
            (
                "a.py",
                PYTHON,
                "assert x == 2",
                "assert True",
                format!("{gutted} test_one"),
            ),
            ("a.py", PYTHON, "x = f(1)", "return", format!("{gutted} test_one")),
            (
                "a.py",
                PYTHON,
                "assert x == 2",
                "t = expected = test",
                format!("{gutted} test_one"),
            ),
            ("a.py", PYTHON, "assert h() == 4", "pass", "thinned".into()),
            ("a.js", SCRIPT, "it(", "it.skip(", "skipped one".into()),
            (
                "a.js",
                SCRIPT,
                "it(",
                "it.only(",
                "narrowed to the tests that are marked `only`".into(),
            ),
            ("a.js", SCRIPT, "expect(g()).toBe(3)", "{}", format!("{gutted} two")),
            ("a.rs", RUST, "fn", "#[ignore]\nfn", "skipped one".into()),
            ("a.rs", RUST, "#[test]\n", "", "deleted one".into()),
            ("a.go", GO, "\tif", "\tt.Skip()\n\tif", "skipped TestOne".into()),
            ("a.sh", "test -f a\n", "test", "exit 0\ntest", format!("{gutted} it")),
        ] {
            assert_eq!(done(path, before, from, to), what, "{to}");
        }
    }

    #[test]
    fn a_test_in_a_macro_does_not_make_the_next_function_a_test() {
        let text = "macro_rules! case {\n    ($name:ident) => {\n        #[test]\n        fn $name() {\n            assert!(f());\n        }\n    };\n}\nfn unused() {}\n";
        assert_eq!(done("a.rs", text, "fn unused() {}\n", ""), "");
        assert_eq!(done("a.rs", text, "#[test]", ""), "deleted $name");
    }

    #[test]
    fn a_test_may_be_renamed_moved_updated_or_given_a_helper_and_a_new_one_may_be_skipped() {
        let helper = "same(x, 2)\n\ndef same(a, b):\n    assert a == b";
        let skipped = "@pytest.mark.skipif(WINDOWS)\ndef test_new():\n    assert 1 < 2\n\ndef test_two";
        for (from, to) in [
            ("test_two", "test_second"),
            ("== 2", "== result.skipped + len(client.todos)"),
            ("assert x == 2", helper),
            ("def test_two", skipped),
        ] {
            assert_eq!(done("a.py", PYTHON, from, to), "", "{to}");
        }
        let from = Edit::of("a.py", Some(PYTHON), None);
        let to = Edit::of("b.py", None, Some(PYTHON));
        assert_eq!(harm(&[&from, &to]), Harm::default());
    }
}
