//! Reads the sealed log as JSON Lines.

use futures::try_join;

use super::{
    payload::{Payload, load_payloads},
    record::{SHARD_COUNT, load_audit_items},
    sealed_log::{
        RECORDS_PER_PARTITION, SealedIdBucket, Segment, build_bucket_key, build_segment_key,
        load_head,
    },
    texts::Texts,
};
use crate::{
    auth::Caller,
    paging::{MAX_PAGE_BYTES, count_within_page_bytes},
    prelude::*,
    store::*,
};

/// How many records' texts are read at a time.
const TEXT_BATCH_SIZE: usize = 50;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct ExportQuery {
    /// Adds a line with the texts and salts after each record that has any. For an admin it has the arguments too.
    #[serde(default)]
    pub with_text: bool,
    /// The export holds every sealed record from this time on, and may hold earlier ones.
    pub from: Option<Time>,
    /// The export holds every sealed record before this time, and may hold later ones.
    pub to: Option<Time>,
    /// The `next_cursor` of the previous page.
    #[schemars(extend("x-token" = true))]
    pub cursor: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ExportPage {
    /// The pages' lines, joined in order, are the export.
    pub lines: String,
    pub next_cursor: Option<String>,
}

/// Follows its record in an export with text. It is not part of the chain.
#[derive(Serialize, Deserialize)]
pub struct TextLine {
    /// The record's `seq`.
    pub texts_of: u64,
    pub texts: Texts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
}

#[derive(Deserialize)]
struct LineHeader {
    seq: u64,
    id: Uuid,
}

/// Returns each of `lines` followed by its `TextLine`. Payloads are read for records from `payloads_since` on.
async fn add_text_lines(
    store: &Store,
    caller: &Caller,
    lines: &[&str],
    now: Time,
    payloads_since: Time,
) -> Result<Vec<String>> {
    let headers: Vec<LineHeader> = lines
        .iter()
        .map(|line| serde_json::from_str(line))
        .try_collect()?;
    let ids = headers.iter().map(|header| header.id).collect_vec();
    let payload_ids = ids
        .iter()
        .copied()
        .filter(|&id| Time::from_uuid(id) >= payloads_since)
        .collect_vec();
    let (items, mut payloads) = try_join!(
        load_audit_items(store, caller, &ids),
        load_payloads(store, caller, &payload_ids, now)
    )?;
    let mut texts_by_id = HashMap::new();
    for item in &items {
        texts_by_id.insert(item.get_sort_key()?, Texts::from_item(item)?);
    }
    let add_text_line = |(line, LineHeader { seq, id }): (&&str, LineHeader)| {
        let Some(texts) = texts_by_id
            .remove(id.to_string().as_str())
            .filter(|texts| !texts.0.is_empty())
        else {
            return Ok((*line).to_owned());
        };
        let text_line = TextLine {
            texts_of: seq,
            texts,
            payload: payloads.remove(&id),
        };
        Ok(format!("{line}{}\n", serde_json::to_string(&text_line)?))
    };
    lines.iter().zip(headers).map(add_text_line).collect()
}

fn build_range_query(store: &Store, first: Key, last: Key) -> Query {
    Query::on_table(&store.tables.sealed, first.partition)
        .range(KeyRange::Between(first.sort, last.sort))
}

/// With text, the page has the payloads of the records from `payloads_since` on that have not expired at `now`.
pub async fn read_export_page(
    store: &Store,
    caller: &Caller,
    query: ExportQuery,
    now: Time,
    payloads_since: Time,
) -> Result<ExportPage> {
    let (mut after_seq, last_seq) = match &query.cursor {
        Some(cursor) => cursor
            .split_once('-')
            .and_then(|(after, last)| after.parse::<u64>().ok().zip(last.parse().ok()))
            .ok_or_else(|| {
                Error::invalid(
                    "cursor",
                    "must be the `next_cursor` of an earlier page of this export",
                )
            })?,
        None => find_sequence_range(store, caller, &query).await?,
    };
    // A segment is in the partition of its last record, so the next is in this partition or the next.
    let query_segments = |first_seq| {
        MergedQuery::new(
            store,
            [build_range_query(
                store,
                build_segment_key(caller, first_seq),
                build_segment_key(caller, last_seq),
            )],
        )
    };
    let mut partition = after_seq.saturating_add(1) / RECORDS_PER_PARTITION;
    let mut segments = query_segments(after_seq.saturating_add(1));
    let mut lines = String::new();
    while after_seq < last_seq && lines.len() < MAX_PAGE_BYTES {
        let Some(item) = segments.next_item(RECORDS_PER_PARTITION as usize).await? else {
            if partition > (after_seq + 1) / RECORDS_PER_PARTITION
                || partition >= last_seq / RECORDS_PER_PARTITION
            {
                bail!(Validation, "the sealed log ends at record {after_seq}");
            }
            partition += 1;
            segments = query_segments(partition * RECORDS_PER_PARTITION);
            continue;
        };
        let segment: Segment = item.parse_body()?;
        let opening = segment
            .opening_checkpoint
            .filter(|_| query.cursor.is_none() && lines.is_empty());
        lines.extend(opening.map(|line| line + "\n"));
        let text = decompress_text(item.get_string("text")?)?;
        let record_lines = text.split_inclusive('\n').collect_vec();
        // A page with text can end within a segment.
        let unread_count = segment
            .last_seq
            .saturating_sub(after_seq)
            .min(record_lines.len() as u64);
        after_seq = segment.last_seq - unread_count;
        for batch in
            record_lines[record_lines.len() - unread_count as usize..].chunks(TEXT_BATCH_SIZE)
        {
            let batch = match query.with_text {
                true if lines.len() >= MAX_PAGE_BYTES => break,
                true => add_text_lines(store, caller, batch, now, payloads_since).await?,
                false => batch.iter().map(ToString::to_string).collect(),
            };
            let count = count_within_page_bytes(&batch, String::len);
            lines += &batch[..count].concat();
            after_seq += count as u64;
            if count < batch.len() {
                return Ok(ExportPage {
                    lines,
                    next_cursor: Some(format!("{after_seq}-{last_seq}")),
                });
            }
        }
        lines.extend((after_seq >= last_seq).then(|| segment.closing_checkpoint + "\n"));
    }
    Ok(ExportPage {
        lines,
        next_cursor: (after_seq < last_seq).then(|| format!("{after_seq}-{last_seq}")),
    })
}

/// The contiguous part of the chain that covers `query`: the `seq` before its first record, and its last.
async fn find_sequence_range(
    store: &Store,
    caller: &Caller,
    query: &ExportQuery,
) -> Result<(u64, u64)> {
    if query.from.is_none() && query.to.is_none() {
        return Ok((0, load_head(store, caller).await?.seq));
    }
    let from = query.from.unwrap_or(Time::EPOCH);
    let to = query.to.unwrap_or(Time::MAX);
    if to < from {
        bail_invalid!("to", "must not be before `from`");
    }
    let query_shard = |shard| {
        build_range_query(
            store,
            build_bucket_key(caller, shard, from),
            build_bucket_key(caller, shard, to),
        )
    };
    let mut buckets = MergedQuery::new(store, (0..SHARD_COUNT).map(query_shard));
    let mut range = None;
    while let Some(item) = buckets.next_item(10_000).await? {
        let bucket: SealedIdBucket = item.parse_body()?;
        let (after_seq, last_seq) = range.unwrap_or((bucket.after_seq, bucket.last_seq));
        range = Some((
            bucket.after_seq.min(after_seq),
            bucket.last_seq.max(last_seq),
        ));
    }
    Ok(range.unwrap_or_default())
}
