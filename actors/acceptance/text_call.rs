//! Detects a tool call that a model wrote as plain text, so that nothing ran.

use std::sync::LazyLock;

use regex::Regex;

/// The names of a worker's tools, as a part of a regex.
const TOOLS: &str = r"(?:functions\.)?(?:read|write|edit|bash|grep|find|ls|job_report)";

/// Matches a tool call in any of the shapes that models write.
static CALL: LazyLock<Regex> = LazyLock::new(|| {
    let tag = r"<\|?/?(?:\w+:)?(?:tool[_-]?(?:calls?|use|code)|function[_-]?calls?|tools)(?:_begin|_start)?\|?>";
    let name = format!(r#"["'](?:name|tool|tool_name|function|action|recipient_name)["']\s*:\s*["']{TOOLS}["']"#);
    let arguments = r#"["'](?:arguments|parameters|params|input|args|tool_input|action_input)["']\s*:\s*(?:\{|"\{)"#;
    let shapes = [
        // The markers of chat templates, followed by a call and not by prose about them.
        format!(r"(?:{tag}|\[TOOL_(?:CALLS|REQUEST)\]|<\|python_tag\|>)\s*(?:[\[{{<]|[\w.:]+\s*[\[{{(<])"),
        r"<｜tool▁calls?▁begin｜>|<\|tool_calls_section_begin\|>".to_owned(),
        r#"<function=[\w.]+\s*[>{]|<(?:\w+:)?(?:invoke|function|tool|tool_call) name=["']\w+["']"#.to_owned(),
        format!(r"\bto={TOOLS}\b"),
        r"(?m)^```(?:tool_code|tool_call|tool_use|function_call)\b".to_owned(),
        format!(r"(?m)^\s*<{TOOLS}>\s*<(?:path|command|pattern|status)>"),
        // Plain JSON is a call only if it names one of pi's tools, and has arguments for it.
        format!(r#"{name}\s*,(?:\s*"\w+"\s*:\s*"[^"]*"\s*,)*\s*{arguments}"#),
        format!(r"{arguments}(?s:.*)[}}\x22]\s*,\s*{name}\s*\}}"),
        format!(r"(?m)^Action:\s*{TOOLS}\s*\nAction Input:"),
        format!(r#"(?m)^\[?{TOOLS}\s*\(\s*\{{?\s*"?(?:path|command|pattern|status)"?\s*[=:]\s*["']"#),
    ];
    Regex::new(&shapes.map(|shape| format!("(?:{shape})")).join("|")).expect("a valid regex")
});

pub(crate) fn has_call_as_text(text: &str) -> bool {
    CALL.is_match(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_shapes_are_calls() {
        let calls = [
            "<tool_call>\n{\"name\": \"write_file\", \"arguments\": {}}\n</tool_call>",
            "I will do it.\n<tool_call>\n<function=bash>\n<parameter=command>ls</parameter>",
            "<tool_call>bash\n<arg_key>command</arg_key>",
            "[TOOL_CALLS][{\"name\": \"write\"}]",
            "[TOOL_CALLS]write[ARGS]{}",
            "<|python_tag|>{\"name\": \"x\"}",
            "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function",
            "<function_calls>\n<invoke name=\"bash\">",
            "<function=write>{\"path\": \"a\"}</function>",
            "<|channel|>commentary to=functions.bash <|constrain|>json",
            "```tool_code\nwrite('a')\n```",
            "```json\n{\n  \"name\": \"write\",\n  \"arguments\": {\"path\": \"a\"}\n}\n```",
            r#"{"type": "function", "function": {"name": "bash", "arguments": "{\"command\": \"ls\"}"}}"#,
            r#"[{"name": "edit", "id": "1", "parameters": {"path": "a"}}]"#,
            r#"{"arguments": {"command": "ls"}, "name": "bash"}"#,
            "Action: bash\nAction Input: ls",
            "[write(path=\"a\", content=\"b\")]",
            "<write>\n<path>a</path>",
        ];
        for text in calls.iter() {
            assert!(has_call_as_text(text), "{text}");
        }
    }

    #[test]
    fn json_and_prose_about_calls_are_answers() {
        let answers = [
            r#"{"name": "Ada", "arguments": {"for": 3, "against": 1}}"#,
            r#"{"name": "bash", "version": "5.2", "license": "GPL"}"#,
            r#"{"name": "get_weather", "parameters": {"type": "object"}}"#,
            "Qwen wraps each call in a <tool_call> tag, and Mistral writes `[TOOL_CALLS]` first.",
            "Call write(fd, buffer) and then read(fd).",
        ];
        for text in answers.iter() {
            assert!(!has_call_as_text(text), "{text}");
        }
    }
}
