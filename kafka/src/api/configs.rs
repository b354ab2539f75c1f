//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs. A topic's configs are its table's options.

use std::collections::BTreeMap;

use itertools::Itertools;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::*;
use lough_common::options::{self, DECLARATIONS, Declaration};
use lough_common::{Alteration, Table};
use lough_log_server::broker::GroupChange;

use super::{Call, NODE, topics};
use crate::groups::GroupConfig;
use crate::refusal::{Answer, Outcome, Refusal};
use crate::wire::text;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const GROUP: i8 = 32;

const SET_ON_TOPIC: i8 = 1;
const SET_AT_START: i8 = 4;
const DEFAULT: i8 = 5;
const SET_ON_GROUP: i8 = 8;

const TIERED: &str = "table.datalake.enabled";
/// Kafka's configs, and those of Lough's options that its users are likely to look for.
const SHOWN: &[&str] = &[
    "cleanup.policy",
    "compression.type",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.after.max.ms",
    "message.timestamp.before.max.ms",
    "message.timestamp.type",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "min.insync.replicas",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
    TIERED,
    "unclean.leader.election.enable",
];

pub(super) struct Config {
    pub name: String,
    pub value: String,
    pub source: i8,
    help: &'static str,
}

pub(super) fn entry(name: &str, value: Option<&str>) -> Answer<(String, String)> {
    let missing = || Refusal::new(Code::InvalidConfig, format!("the config '{name}' needs a value"));
    Ok((name.into(), value.ok_or_else(missing)?.into()))
}

/// Refuses what a client may not set on a topic. The count of buckets is set as that of partitions.
pub(super) fn check_names<'a>(mut names: impl Iterator<Item = &'a String>) -> Answer<()> {
    match names.find(|name| *name == "bucket" || DECLARATIONS.iter().all(|declared| declared.key != *name)) {
        Some(name) => Err(Refusal::new(
            Code::InvalidConfig,
            format!("Lough does not support the topic config '{name}'"),
        )),
        None => Ok(()),
    }
}

pub(super) fn of_table(table: &Table) -> Vec<Config> {
    let (options, given) = (&table.options, set_on(table));
    let config = |declared: &Declaration| {
        let value = match declared.key {
            // Kafka's clients take these as plain numbers.
            "segment.bytes" => options.segment_bytes.to_string(),
            "max.message.bytes" => options.max_message_bytes.to_string(),
            "retention.bytes" => options.retention_bytes.map_or("-1".into(), |bytes| bytes.to_string()),
            "retention.ms" if !table.is_topic() => options.log_ttl.as_millis().to_string(),
            "message.timestamp.type" if !table.is_topic() => "LogAppendTime".into(),
            TIERED => options.datalake_enabled.to_string(),
            key => given.get(key).map_or(declared.default, String::as_str).into(),
        };
        let source = if given.contains_key(declared.key) { SET_ON_TOPIC } else { DEFAULT };
        Config { name: declared.key.into(), value, source, help: declared.help }
    };
    DECLARATIONS
        .iter()
        .filter(|it| SHOWN.contains(&it.key) || given.contains_key(it.key))
        .map(config)
        .collect()
}

/// The options that someone has chosen.
fn set_on(table: &Table) -> BTreeMap<String, String> {
    let mut given = table.options.given().clone();
    given.retain(|key, _| key != "bucket" && (key != TIERED || table.options.datalake_enabled));
    given
}

fn of_group(call: &Call, name: &str) -> Vec<Config> {
    let given = call.broker().group_configs(name);
    let config = |&(name, default, help): &(&str, &str, _)| match given.get(name) {
        Some(value) => Config { name: name.into(), value: value.clone(), source: SET_ON_GROUP, help },
        None => Config { name: name.into(), value: default.into(), source: DEFAULT, help },
    };
    GroupConfig::DECLARED.iter().map(config).collect()
}

fn of_broker(call: &Call) -> Vec<Config> {
    let config = &call.peer.front.config;
    let fixed = [
        (
            "auto.create.topics.enable",
            config.creates_topics.to_string(),
            "Whether asking for a topic creates it.",
        ),
        ("broker.id", NODE.0.to_string(), "This node's number."),
        ("default.replication.factor", "1".into(), "Replicas of a new topic."),
        ("log.dirs", call.broker().log_folder().display().to_string(), "Where the segments are."),
        ("node.id", NODE.0.to_string(), "This node's number."),
        (
            "num.partitions",
            config.partitions.to_string(),
            "Partitions of a topic whose creator does not say.",
        ),
    ];
    fixed.map(|(name, value, help)| Config { name: name.into(), value, source: SET_AT_START, help }).into()
}

pub(super) async fn describe(call: &Call, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let result = |resource: DescribeConfigsResource| {
        let configs = match (resource.resource_type, resource.resource_name.as_str()) {
            (TOPIC, name) => call.topic(name).map(|topic| of_table(&topic.table())),
            (GROUP, name) => Ok(of_group(call, name)),
            // Without a name, it asks what has been set for all brokers while they run.
            (BROKER, "") => Ok(Vec::new()),
            (BROKER, id) if id.parse() == Ok(NODE.0) => Ok(of_broker(call)),
            _ => Err(Refusal::new(
                Code::InvalidRequest,
                format!("only topics, groups and broker {} have configs", NODE.0),
            )),
        };
        let keys = resource.configuration_keys.unwrap_or_default();
        let is_wanted = |config: &Config| keys.is_empty() || keys.iter().any(|key| *key == *config.name);
        let result = |Config { name, value, source, help }| {
            let itself =
                DescribeConfigsSynonym::default().with_name(text(name)).with_value(Some(text(value)));
            DescribeConfigsResourceResult::default()
                .with_name(itself.name.clone())
                .with_value(itself.value.clone())
                .with_read_only(source == SET_AT_START)
                .with_config_source(source)
                .with_synonyms(Vec::from_iter(request.include_synonyms.then(|| itself.with_source(source))))
                .with_documentation(request.include_documentation.then(|| text(help)))
        };
        DescribeConfigsResult::default()
            .with_error_code(configs.code())
            .with_error_message(configs.message())
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_configs(configs.into_iter().flatten().filter(is_wanted).map(result).collect())
    };
    let resources =
        request.resources.into_iter().unique_by(|it| (it.resource_type, it.resource_name.clone()));
    DescribeConfigsResponse::default().with_results(resources.map(result).collect())
}

pub(super) async fn replace(call: &Call, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let mut results = Vec::new();
    for resource in request.resources {
        let replaced = |given: &mut BTreeMap<String, String>| {
            // A tool that knows nothing of the lake cannot mean to turn it off.
            given.retain(|key, _| key == TIERED);
            let configs = resource.configs.iter().map(|config| entry(&config.name, config.value.as_deref()));
            configs.collect::<Answer<Vec<_>>>().map(|configs| given.extend(configs))
        };
        let changed =
            change(call, (resource.resource_type, &resource.resource_name), request.validate_only, replaced)
                .await;
        results.push(
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(changed.code())
                .with_error_message(changed.message())
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
        );
    }
    AlterConfigsResponse::default().with_responses(results)
}

pub(super) async fn alter(
    call: &Call,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let mut results = Vec::new();
    for resource in request.resources {
        let altered = |given: &mut _| resource.configs.iter().try_for_each(|config| apply(config, given));
        let changed =
            change(call, (resource.resource_type, &resource.resource_name), request.validate_only, altered)
                .await;
        results.push(
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_error_code(changed.code())
                .with_error_message(changed.message())
                .with_resource_type(resource.resource_type)
                .with_resource_name(resource.resource_name),
        );
    }
    IncrementalAlterConfigsResponse::default().with_responses(results)
}

fn apply(
    config: &incremental_alter_configs_request::AlterableConfig,
    given: &mut BTreeMap<String, String>,
) -> Answer<()> {
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    const APPEND: i8 = 2;
    const SUBTRACT: i8 = 3;
    let operation = config.config_operation;
    let (key, value) = entry(&config.name, config.value.as_deref().or((operation == DELETE).then_some("")))?;
    match operation {
        SET => given.insert(key, value),
        DELETE => given.remove(&key),
        APPEND | SUBTRACT if key == "cleanup.policy" => {
            let mut list = options::parse_names(given.get(&key).map_or("delete", String::as_str));
            let named = options::parse_names(&value);
            list.retain(|policy| !named.contains(policy));
            list.extend(named.into_iter().filter(|_| operation == APPEND));
            given.insert(key, list.join(","))
        }
        _ => return Err(Refusal::new(Code::InvalidConfig, format!("'{key}' can only be set or deleted"))),
    };
    Ok(())
}

/// Gives a topic or a group the configs that `edit` makes of those that it has.
async fn change(
    call: &Call,
    (kind, name): (i8, &str),
    validate_only: bool,
    edit: impl FnOnce(&mut BTreeMap<String, String>) -> Answer<()>,
) -> Answer<()> {
    if kind == GROUP && !name.is_empty() {
        crate::groups::check_name(name, Code::InvalidGroupId)?;
        let mut given = call.broker().group_configs(name);
        edit(&mut given).and_then(|()| GroupConfig::parse(&given))?;
        let stored = if validate_only {
            Ok(())
        } else {
            call.broker().change_group(name, GroupChange::Configure(given)).await
        };
        return stored.map_err(Refusal::of_coordinator(true));
    } else if kind != TOPIC {
        return Err(Refusal::new(
            Code::InvalidRequest,
            "only the configs of topics and groups can be changed; a node's are set at its start",
        ));
    }
    let topic = call.topic(name)?;
    topics::check_raw(&topic, "change its options with ALTER TABLE")?;
    let table = topic.table();
    let (before, mut after) = (set_on(&table), set_on(&table));
    edit(&mut after).and_then(|()| check_names(after.keys()))?;
    let reset = before.keys().filter(|key| !after.contains_key(*key)).cloned().map(Alteration::ResetOption);
    let set = after.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let set = set.map(|(key, value)| Alteration::SetOption { key: key.clone(), value: value.clone() });
    let alterations: Vec<_> = reset.chain(set).collect();
    let altered = match validate_only {
        _ if alterations.is_empty() => Ok(()),
        true => table.altered(&alterations).map(drop),
        false => call.peer.front.admin.alter_table(&table.name, alterations).await.map(drop),
    };
    altered.map_err(Refusal::of_topic(Code::InvalidConfig))
}
