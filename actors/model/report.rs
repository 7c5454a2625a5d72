//! What a worker says about its own work. It is a claim: the verdict checks it.

use std::{fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::written::display_as_json;

/// The arguments of `job_report`, or the content of `job-report.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobReport {
    /// How far the worker got.
    pub status: ReportStatus,
    /// What it did.
    pub summary: String,
    /// What it made.
    #[serde(default)]
    pub deliverables: Vec<Deliverable>,
    /// What shows that the work is right.
    #[serde(default)]
    pub evidence: Vec<Evidence>,
    /// A structured result, for dependents and scripts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<ReportData>,
    /// Errors that it mended by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub internal_retries: Vec<InternalRetry>,
    /// What it needs from a person.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_action_required: Option<String>,
    /// What stopped it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A report's `data`: any JSON value. It displays as compact JSON, and is cheap to clone.
// It is held as text, because a tree of small values takes forty times the room.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct ReportData(Arc<RawValue>);

impl ReportData {
    /// The value as compact JSON.
    pub fn as_json(&self) -> &str {
        self.0.get()
    }

    /// Reads the value into a type of the caller's, or into a [`serde_json::Value`].
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.as_json())
    }
}

impl PartialEq for ReportData {
    fn eq(&self, other: &Self) -> bool {
        self.as_json() == other.as_json()
    }
}

impl fmt::Display for ReportData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_json())
    }
}

/// The reader is written by hand. `RawValue`'s own would keep white space, let through what no `Value` can hold, such
/// as `1e999`, and fail inside a flattened struct or a tagged enum.
impl<'de> Deserialize<'de> for ReportData {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut json = Vec::new();
        CompactWriter(&mut json).deserialize(from)?;
        let json = String::from_utf8(json).map_err(de::Error::custom)?;
        RawValue::from_string(json)
            .map(|json| Self(json.into()))
            .map_err(de::Error::custom)
    }
}

/// Writes whatever it reads as compact JSON.
struct CompactWriter<'a>(&'a mut Vec<u8>);

impl CompactWriter<'_> {
    /// Ends a list or an object with `end`, which replaces the comma after the last entry.
    fn close(self, end: u8) {
        self.0.pop_if(|last| *last == b',');
        self.0.push(end);
    }
}

impl<'de> DeserializeSeed<'de> for CompactWriter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

macro_rules! write_scalars {
    ($($visit:ident $kind:ty),+) => {$(
        fn $visit<E: de::Error>(self, value: $kind) -> Result<(), E> {
            serde_json::to_writer(self.0, &value).map_err(E::custom)
        }
    )+};
}

impl<'de> Visitor<'de> for CompactWriter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    write_scalars!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_unit<E>(self) -> Result<(), E> {
        self.0.extend(b"null");
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while list.next_element_seed(CompactWriter(self.0))?.is_some() {
            self.0.push(b',');
        }
        self.close(b']');
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        while let Some(key) = entries.next_key::<String>()? {
            // `Value` gives such a key a meaning of its own, and could not read the object back.
            if key.starts_with("$serde_json::private::") {
                return Err(de::Error::custom(format!("the key `{key}` is reserved")));
            }
            CompactWriter(self.0).visit_str::<A::Error>(&key)?;
            self.0.push(b':');
            entries.next_value_seed(CompactWriter(self.0))?;
            self.0.push(b',');
        }
        self.close(b'}');
        Ok(())
    }
}

/// How far a worker says that it got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReportStatus {
    /// The worker did the whole job.
    Completed,
    /// The worker did part of the job.
    Partial,
    /// The worker needs a person.
    Blocked,
    /// The worker failed.
    Error,
}

/// Something that a worker made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Deliverable {
    /// Where it is, from the job's folder. A note or a command needs none.
    #[serde(default)]
    pub path: String,
    /// What it is.
    pub kind: DeliverableKind,
    /// What it is for.
    #[serde(default)]
    pub description: String,
}

/// The kinds of [`Deliverable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeliverableKind {
    /// A file.
    File,
    /// A folder.
    Dir,
    /// Something that the worker found out, with no file of its own.
    Note,
    /// A command that was run.
    Command,
}

/// Something that supports a report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// What it is.
    pub kind: EvidenceKind,
    /// The path, the command or the text.
    pub value: String,
}

/// The kinds of [`Evidence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EvidenceKind {
    /// A file's path.
    File,
    /// A command and what it showed.
    Command,
    /// An observation.
    Text,
}

/// An error that a worker mended by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct InternalRetry {
    /// What went wrong.
    pub reason: String,
    /// What it did about it.
    pub action: String,
    /// How that went.
    pub outcome: String,
}

display_as_json!(ReportStatus, DeliverableKind, EvidenceKind);

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const DATA: &str = r#"{"z":[1,-2,0.5,null,true,[],{}],"a,":"é\"\n,"}"#;

    fn report() -> JobReport {
        let data: Value = serde_json::from_str(DATA).unwrap();
        serde_json::from_str(&format!(
            "{:#}",
            json!({"status": "completed", "summary": "", "data": data})
        ))
        .unwrap()
    }

    #[test]
    fn data_is_held_as_compact_text_in_the_order_written() {
        assert_eq!(report().data.unwrap().as_json(), DATA);
    }

    #[test]
    fn data_comes_back_from_any_shape_of_holder() {
        #[derive(Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "type")]
        enum Tagged {
            Flat {
                #[serde(flatten)]
                report: JobReport,
            },
        }

        let held = Tagged::Flat { report: report() };
        assert_eq!(
            serde_json::from_str::<Tagged>(&serde_json::to_string(&held).unwrap()).unwrap(),
            held
        );
        assert_eq!(serde_json::from_value::<Tagged>(json!(held)).unwrap(), held);
        assert_eq!(json!(held)["data"].to_string(), DATA);
    }

    #[test]
    fn data_that_could_not_be_read_back_is_refused() {
        for json in ["1e999", r#""\ud83d""#, r#"{"$serde_json::private::RawValue": 1}"#] {
            assert!(serde_json::from_str::<ReportData>(json).is_err(), "{json}");
        }
    }
}
