//! A scripted reply as the event stream of each API.

use serde_json::{Value, json};

use super::script::Reply;

/// `path` is that of the request, and tells the API.
pub(super) fn stream(path: &str, reply: &Reply) -> String {
    let (mut events, ending) = match path {
        _ if path.contains("/messages") => anthropic(reply),
        _ if path.contains("/responses") => responses(reply),
        _ if path.contains(":streamGenerateContent") => gemini(reply),
        _ => completions(reply),
    };
    match &reply.stream_error {
        Some(error) if reply.text.is_empty() => events = vec![error.clone()],
        Some(error) => events.push(error.clone()),
        None if reply.cut => {}
        None => events.extend(ending),
    }
    let frame = |event: &Value| match (event.as_str(), event["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (_, Some(kind)) => format!("event: {kind}\ndata: {event}\n\n"),
        _ => format!("data: {event}\n\n"),
    };
    events.iter().map(frame).collect()
}

/// What the model says, and then what ends the stream.
type Events = (Vec<Value>, Vec<Value>);

fn call_id() -> String {
    format!("call{}", fastrand::u64(..))
}

fn input_tokens(reply: &Reply) -> u64 {
    reply.input_tokens.unwrap_or(90)
}

fn completions(reply: &Reply) -> Events {
    let call = |(index, (name, arguments)): (usize, &(String, Value))| json!({"index": index, "id": call_id(), "type": "function", "function": {"name": name, "arguments": arguments.to_string()}});
    let calls: Vec<_> = reply.tools.iter().enumerate().map(call).collect();
    let finish_reason = reply
        .finish_reason
        .unwrap_or(if calls.is_empty() { "stop" } else { "tool_calls" });
    let said = json!({"choices": [{"index": 0, "delta": {"role": "assistant", "content": reply.text, "reasoning_content": reply.thinking, "tool_calls": calls}}]});
    let usage = (!reply.no_usage).then(|| json!({"prompt_tokens": input_tokens(reply), "completion_tokens": 10}));
    let finished = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage});
    (vec![said], vec![finished, "[DONE]".into()])
}

/// Of its input, 30 tokens are read from the cache and 20 written to it.
fn anthropic(reply: &Reply) -> Events {
    let [fresh, read, written] = reply.cached_input.unwrap_or_else(|| [input_tokens(reply) - 50, 30, 20]);
    let usage = json!({"input_tokens": fresh, "cache_read_input_tokens": read, "cache_creation_input_tokens": written});
    let said = vec![
        json!({"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": usage}}),
        json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": reply.text}}),
    ];
    let mut ending = vec![json!({"type": "content_block_stop", "index": 0})];
    for ((name, arguments), index) in reply.tools.iter().zip(1..) {
        let block = json!({"type": "tool_use", "id": call_id(), "name": name, "input": {}});
        let delta = json!({"type": "input_json_delta", "partial_json": arguments.to_string()});
        ending.extend([
            json!({"type": "content_block_start", "index": index, "content_block": block}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]);
    }
    let reason = if reply.tools.is_empty() { "end_turn" } else { "tool_use" };
    ending.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}}),
        json!({"type": "message_stop"}),
    ]);
    (said, ending)
}

/// Text only, as is the one below.
fn responses(reply: &Reply) -> Events {
    let item = |content: Value| json!({"type": "message", "id": "m", "role": "assistant", "content": content});
    let said = vec![
        json!({"type": "response.output_item.added", "output_index": 0, "item": item(json!([]))}),
        json!({"type": "response.output_text.delta", "output_index": 0, "delta": reply.text}),
    ];
    let usage = json!({"input_tokens": input_tokens(reply), "output_tokens": 10});
    let ending = vec![
        json!({"type": "response.output_item.done", "output_index": 0, "item": item(json!([{"type": "output_text", "text": reply.text}]))}),
        json!({"type": "response.completed", "response": {"id": "r", "status": "completed", "usage": usage}}),
    ];
    (said, ending)
}

fn gemini(reply: &Reply) -> Events {
    let said = json!({"candidates": [{"content": {"role": "model", "parts": [{"text": reply.text}]}}]});
    let usage = json!({"promptTokenCount": input_tokens(reply), "candidatesTokenCount": 10});
    (
        vec![said],
        vec![json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage})],
    )
}
