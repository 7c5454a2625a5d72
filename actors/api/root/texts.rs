//! The tools' definitions and the short texts, as `prompts/` has them.

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::{contract_schema::contract_schema, preferences::Preferences};
use crate::{
    adapters::prompts::Prompt,
    model::{ErrorCode, Result},
    settings::{Settings, merge},
};

/// How deeply shared parts may `use` one another. Beyond that, a part is taken to use itself.
const DEEPEST_USE: u8 = 8;

/// The short texts that the extension shows or gives to the model.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct Texts {
    /// The advice to run only a few jobs at once.
    wave_guidance: String,
    /// The advice to prefer the tools that wait for their results.
    sync_first_guidance: String,
    /// What is put before a task in the user's editor, to have the model split it into jobs.
    start: String,
    /// The instructions for a model that is to look after a queue.
    manage: String,
    /// The refusal of a call with too many jobs, or with prompts that are too long.
    pub too_many: String,
    /// The refusal of a single job whose prompt asks for several workers.
    pub fan_out: String,
    /// What the model is told when the user does not confirm a command.
    declined: String,
    /// What the model is told of a batch that goes on in the background.
    handed_over: String,
    /// What the model is told when its wait for a batch is cut short.
    interrupted: String,
    /// What the model is told of a batch or a job that waits for the user.
    pub needs_a_person: String,
    /// The start of the draft that asks the model to run jobs again.
    pub rerun: String,
    /// The heading of a list of shell jobs that ended with their `serve`.
    shells_lost: String,
}

impl Texts {
    pub(super) fn of(settings: &Settings) -> Result<Self> {
        read(settings, Prompt::RootTexts, "root-texts.toml")
    }
}

/// The content of `root-tools.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolsFile {
    /// The parts that several tools take in, through a `use` key.
    shared: Map<String, Value>,
    tools: Map<String, Value>,
}

/// Each tool's definition by its name, ready for pi.
pub(super) fn tools(settings: &Settings, texts: &Texts, preferences: &Preferences) -> Result<Value> {
    let ToolsFile { mut shared, tools } = read(settings, Prompt::RootTools, "root-tools.toml")?;
    let description = shared.get("acceptance").and_then(|part| part["description"].as_str());
    let acceptance = contract_schema(description.unwrap_or_default());
    shared.insert("acceptance".into(), acceptance);
    let mut tools = resolved(&Value::Object(tools), &shared, 0)?;

    if let Some(guidelines) = tools.pointer_mut("/job/promptGuidelines").and_then(Value::as_array_mut) {
        if preferences.waves() {
            guidelines.push(texts.wave_guidance.as_str().into());
        }
        if preferences.sync_first() {
            guidelines.push(texts.sync_first_guidance.as_str().into());
        }
    }
    Ok(tools)
}

/// Writes shared parts out in place, since not every provider follows a `$ref`.
fn resolved(value: &Value, shared: &Map<String, Value>, depth: u8) -> Result<Value> {
    let table = match value {
        Value::Array(list) => return list.iter().map(|entry| resolved(entry, shared, depth)).collect(),
        Value::Object(table) => table,
        other => return Ok(other.clone()),
    };
    let own = table
        .iter()
        .filter(|(key, _)| *key != "use")
        .map(|(key, value)| Ok((key, resolved(value, shared, depth)?)));
    let own = own.collect::<Result<Value>>()?;
    let Some(name) = table.get("use") else { return Ok(own) };

    let part = match name.as_str().and_then(|name| shared.get(name)) {
        Some(part) if depth < DEEPEST_USE => part,
        _ => {
            let why = format!("root-tools.toml: {name} is not a shared part, or uses itself");
            return Err(ErrorCode::Settings.because(why));
        }
    };
    let mut whole = resolved(part, shared, depth + 1)?;
    merge(&mut whole, &own);
    Ok(whole)
}

/// Reads one of the prompts as TOML. `file` names it in the error.
fn read<T: DeserializeOwned>(settings: &Settings, prompt: Prompt, file: &str) -> Result<T> {
    toml::from_str(&settings.prompts()?.fill(prompt, &[]))
        .map_err(|cause| ErrorCode::Settings.because(format!("{file} in promptsDir: {cause}")))
}
