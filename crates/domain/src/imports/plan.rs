//! Matches a report to the findings of earlier ones, and lists what must change.

use model::observation::Series;

use super::{
    alignment::Pair,
    chunks::Chunk,
    pairing::{pair_by_identity, pair_drifted},
};
use crate::{
    assessments::Assessment,
    findings::{
        DedupEntry, Finding, SeriesRecord, Signature, Traits, hash_observation, strip_ordinal,
    },
    prelude::*,
};

/// A report that resolves nothing, and has at most this many identities, reads only their entries.
const MAX_NARROW_IDENTITY_COUNT: usize = 100;
const ENTRY_PAGE_SIZE: usize = 2000;
const FINDING_BATCH_SIZE: usize = 800;

#[derive(Default)]
pub struct Plan {
    /// By the index of an observation in the report.
    pub actions: HashMap<usize, Action>,
    /// By series: the findings that the report lacks.
    pub missing: Vec<(Series, Vec<Uuid>)>,
    /// The series whose checkout directory may have changed.
    pub moving_series: Vec<Series>,
    pub unchanged_count: u64,
    pub complete_series: Vec<Series>,
    /// Unresolved findings that the report lacks, and that only other importers have reported.
    pub foreign_count: usize,
    /// By tool: unresolved findings of format 1, which have no category, that the report lacks.
    pub uncategorized_counts: BTreeMap<String, usize>,
}

pub struct Action {
    /// `None` creates a finding.
    pub finding_id: Option<Uuid>,
    /// The sort key of the finding's `DedupEntry`.
    pub identity: String,
    pub is_certain: bool,
}

struct ReportedResult {
    index: usize,
    identity: String,
    digest: String,
    is_suppressed: bool,
    traits: Traits,
}

struct KnownFinding {
    identity: String,
    entry: DedupEntry,
    /// Loaded only if the entry alone cannot be matched.
    traits: Option<Traits>,
}

/// The visible findings of a series. Each becomes `None` when it is matched.
#[derive(Default)]
struct KnownSeries {
    findings: Vec<Option<KnownFinding>>,
    used_identities: HashSet<String>,
}

pub async fn plan_import(
    context: &OperationContext,
    assessment: &Assessment,
    chunks: &[String],
) -> Result<Plan> {
    let mut plan = Plan::default();
    let mut results_by_series = BTreeMap::<Series, Vec<_>>::new();
    let mut index = 0;
    for chunk in chunks {
        let chunk = Chunk::decode(chunk)?;
        plan.complete_series.extend(chunk.complete_series);
        for observation in chunk.observations {
            results_by_series
                .entry(observation.series())
                .or_default()
                .push(Some(ReportedResult::new(index, observation)));
            index += 1;
        }
    }
    for series in &plan.complete_series {
        results_by_series.entry(series.clone()).or_default();
    }
    // In reverse, so that a tool's categories take their format 1 findings before its series without one.
    for (tool, tool_series) in results_by_series
        .into_iter()
        .rev()
        .into_group_map_by(|(series, _)| series.tool.clone())
    {
        let base_series = Series {
            tool,
            category: String::new(),
        };
        let is_complete = plan
            .complete_series
            .iter()
            .any(|series| series.tool == base_series.tool);
        let identities = tool_series
            .iter()
            .flat_map(|(_, results)| results.iter().flatten())
            .map(|result| result.traits.identity.clone())
            .unique()
            .take(MAX_NARROW_IDENTITY_COUNT + 1)
            .collect_vec();
        let identities = Some(&identities[..])
            .filter(|identities| !is_complete && identities.len() <= MAX_NARROW_IDENTITY_COUNT);
        let mut base = load_series(context, assessment, &base_series, identities).await?;
        for (series, results) in tool_series {
            let is_complete = plan.complete_series.contains(&series);
            let matcher = Matcher {
                context,
                assessment,
                plan: &mut plan,
                series,
                is_complete,
                results,
                used_identities: HashSet::new(),
            };
            if matcher.series == base_series {
                matcher
                    .match_series(std::mem::take(&mut base), &mut [])
                    .await?;
            } else {
                let known = load_series(context, assessment, &matcher.series, identities).await?;
                matcher.match_series(known, &mut base.findings).await?;
            }
        }
        let uncategorized = base
            .findings
            .iter()
            .flatten()
            .filter(|known| !known.entry.has_signature && known.entry.is_unresolved);
        let uncategorized_count =
            Some(uncategorized.count()).filter(|&count| is_complete && count > 0);
        plan.uncategorized_counts
            .extend(uncategorized_count.map(|count| (base_series.tool, count)));
    }
    Ok(plan)
}

/// Reads the entries of `identities` or, with `None`, all.
async fn load_series(
    context: &OperationContext,
    assessment: &Assessment,
    series: &Series,
    identities: Option<&[String]>,
) -> Result<KnownSeries> {
    let query = context.build_query(&DedupEntry::format_partition(
        assessment.source.as_deref(),
        series,
    ));
    let queries = match identities {
        Some(identities) => identities
            .iter()
            .map(|identity| query.clone().range(KeyRange::Prefix(identity.clone())))
            .collect(),
        None => vec![query],
    };
    let mut known = KnownSeries::default();
    let mut items = context.merge_queries(queries);
    while let Some(item) = items.next_item(ENTRY_PAGE_SIZE).await? {
        let identity = item.get_sort_key()?.to_owned();
        let entry: DedupEntry = item.parse_body()?;
        if known.used_identities.insert(identity.clone()) && !entry.is_hidden_from(&context.caller)
        {
            known.findings.push(Some(KnownFinding {
                identity,
                entry,
                traits: None,
            }));
        }
    }
    Ok(known)
}

impl ReportedResult {
    fn new(index: usize, observation: Observation) -> Self {
        let digest = hash_observation(&observation);
        let signature = Signature::from_observation(&observation);
        let Observation {
            identity,
            rule_id,
            resource,
            location,
            suppressed,
            ..
        } = observation;
        let traits = Traits::new(&identity, rule_id, resource, location.as_deref(), signature);
        Self {
            index,
            identity,
            digest,
            is_suppressed: suppressed,
            traits,
        }
    }
}

/// Matches the results of one series.
struct Matcher<'a> {
    context: &'a OperationContext,
    assessment: &'a Assessment,
    plan: &'a mut Plan,
    series: Series,
    is_complete: bool,
    /// Each becomes `None` when it is matched.
    results: Vec<Option<ReportedResult>>,
    used_identities: HashSet<String>,
}

impl Matcher<'_> {
    /// `uncategorized` has the findings of format 1 that may belong to this series.
    async fn match_series(
        mut self,
        known: KnownSeries,
        uncategorized: &mut [Option<KnownFinding>],
    ) -> Result<()> {
        let KnownSeries {
            mut findings,
            used_identities,
        } = known;
        self.used_identities = used_identities;
        let assessment = self.assessment;
        let is_current =
            |known: &KnownFinding| !known.entry.is_absent && known.entry.is_reported_by(assessment);
        let is_format_1 = |known: &KnownFinding| !known.entry.has_signature;
        let has_path = |result: &ReportedResult| !result.traits.path.is_empty();
        let count_paths = |matcher: &Self| {
            matcher
                .results
                .iter()
                .flatten()
                .filter(|result| has_path(result))
                .count()
        };
        let path_count = count_paths(&self);
        // The findings that this importer last reported come first, then absent and foreign ones.
        self.match_unambiguous(&mut findings, is_current);
        self.match_alike(&mut findings, is_current, true).await?;
        self.match_alike(&mut findings, |_| true, true).await?;
        self.match_alike(uncategorized, is_format_1, false).await?;
        if self.is_complete {
            let record = SeriesRecord::find(self.context, assessment, &self.series).await?;
            let is_moving = record.is_some_and(|record| record.is_moving);
            let may_have_moved = is_moving || (path_count > 0 && count_paths(&self) == path_count);
            if is_moving || (may_have_moved && findings.iter().any(Option::is_some)) {
                self.plan.moving_series.push(self.series.clone());
            }
            self.match_drifted(&mut findings, |_| true, may_have_moved)
                .await?;
            self.match_drifted(uncategorized, is_format_1, may_have_moved)
                .await?;
            self.list_missing(findings, uncategorized);
        }
        for result in std::mem::take(&mut self.results)
            .into_iter()
            .flatten()
            .filter(|result| !result.is_suppressed)
        {
            let identity = self.allocate_identity(&result.identity);
            self.plan.actions.insert(
                result.index,
                Action {
                    finding_id: None,
                    identity,
                    is_certain: true,
                },
            );
        }
        Ok(())
    }

    /// Matches the identities that have one finding and one result, or whose findings are all unchanged.
    fn match_unambiguous(
        &mut self,
        findings: &mut [Option<KnownFinding>],
        is_candidate: impl Fn(&KnownFinding) -> bool,
    ) {
        let old = list_unmatched(findings).filter(|(_, known)| is_candidate(known));
        let mut old_groups = old
            .map(|(index, known)| (strip_ordinal(&known.identity), (&known.entry.digest, index)))
            .into_group_map();
        let new_groups = list_unmatched(&self.results)
            .map(|(index, result)| (result.traits.identity.as_str(), (&result.digest, index)))
            .into_group_map();
        let mut pairs = Vec::new();
        for (identity, mut new) in new_groups {
            let Some(mut old) = old_groups
                .remove(identity)
                .filter(|old| old.len() == new.len())
            else {
                continue;
            };
            old.sort_unstable();
            new.sort_unstable();
            if old.len() == 1 || old.iter().zip(&new).all(|(old, new)| old.0 == new.0) {
                pairs.extend(old.iter().zip(new).map(|(old, new)| Pair {
                    old_index: old.1,
                    new_index: new.1,
                    is_certain: true,
                }));
            }
        }
        self.record_pairs(findings, pairs, true);
    }

    /// Matches findings and results that share an identity, by their lines.
    async fn match_alike(
        &mut self,
        findings: &mut [Option<KnownFinding>],
        is_candidate: impl Fn(&KnownFinding) -> bool,
        is_same_series: bool,
    ) -> Result<()> {
        let identities: HashSet<_> = self
            .results
            .iter()
            .flatten()
            .map(|result| result.traits.identity.clone())
            .collect();
        let is_alike = |known: &KnownFinding| {
            is_candidate(known) && identities.contains(strip_ordinal(&known.identity))
        };
        let pairs = self
            .find_pairs(findings, is_alike, pair_by_identity)
            .await?;
        self.record_pairs(findings, pairs, is_same_series);
        Ok(())
    }

    /// `may_have_moved` is false if some result with a path kept its identity, which includes that path.
    async fn match_drifted(
        &mut self,
        findings: &mut [Option<KnownFinding>],
        is_candidate: impl Fn(&KnownFinding) -> bool,
        may_have_moved: bool,
    ) -> Result<()> {
        let is_missing = |known: &KnownFinding| is_candidate(known) && !known.entry.is_absent;
        let pairs = self
            .find_pairs(findings, is_missing, |old, new| {
                pair_drifted(old, new, may_have_moved)
            })
            .await?;
        self.record_pairs(findings, pairs, false);
        Ok(())
    }

    /// Applies `pair` to the unmatched results and candidates, whose traits it loads.
    async fn find_pairs(
        &self,
        findings: &mut [Option<KnownFinding>],
        is_candidate: impl Fn(&KnownFinding) -> bool,
        pair: impl Fn(&[&Traits], &[&Traits]) -> Vec<Pair>,
    ) -> Result<Vec<Pair>> {
        let (new_indexes, new): (Vec<_>, Vec<_>) = list_unmatched(&self.results)
            .map(|(index, result)| (index, &result.traits))
            .unzip();
        if new.is_empty() {
            return Ok(Vec::new());
        }
        let mut unloaded = findings
            .iter_mut()
            .flatten()
            .filter(|known| known.traits.is_none() && is_candidate(known))
            .collect_vec();
        for batch in unloaded.chunks_mut(FINDING_BATCH_SIZE) {
            let ids = batch
                .iter()
                .map(|known| known.entry.finding_id)
                .unique()
                .collect_vec();
            let mut traits: HashMap<_, _> = self
                .context
                .batch_get_untracked::<Finding>(&ids)
                .await?
                .iter()
                .map(|finding| (finding.id, finding.build_traits()))
                .collect();
            batch
                .iter_mut()
                .for_each(|known| known.traits = traits.remove(&known.entry.finding_id));
        }
        let candidates = list_unmatched(findings).filter(|(_, known)| is_candidate(known));
        let (old_indexes, old): (Vec<_>, Vec<_>) = candidates
            .filter_map(|(index, known)| Some((index, known.traits.as_ref()?)))
            .unzip();
        let restore_indexes = |pair: Pair| Pair {
            old_index: old_indexes[pair.old_index],
            new_index: new_indexes[pair.new_index],
            ..pair
        };
        Ok(pair(&old, &new).into_iter().map(restore_indexes).collect())
    }

    fn record_pairs(
        &mut self,
        findings: &mut [Option<KnownFinding>],
        pairs: Vec<Pair>,
        keeps_identity: bool,
    ) {
        for Pair {
            old_index,
            new_index,
            is_certain,
        } in pairs
        {
            let Some((known, result)) = findings[old_index]
                .take()
                .zip(self.results[new_index].take())
            else {
                continue;
            };
            // A result that comes back may be a new one, if it has alike results or is on another line.
            let has_ordinal = [&known.identity, &result.identity]
                .iter()
                .any(|identity| strip_ordinal(identity) != *identity);
            let is_changed = result.traits.line > 0 && known.entry.digest != result.digest;
            let is_certain = is_certain && !(known.entry.is_absent && (has_ordinal || is_changed));
            if result.is_suppressed {
                continue;
            }
            if keeps_identity
                && known.entry.is_unchanged_by(self.assessment, &result.digest)
                && (is_certain || !known.entry.has_decision)
            {
                self.plan.unchanged_count += 1;
                continue;
            }
            let identity = if keeps_identity {
                known.identity
            } else {
                self.allocate_identity(&result.identity)
            };
            self.plan.actions.insert(
                result.index,
                Action {
                    finding_id: Some(known.entry.finding_id),
                    identity,
                    is_certain,
                },
            );
        }
    }

    /// An identity that is not in use. Concurrent imports choose the same one, so one of them conflicts.
    fn allocate_identity(&mut self, identity: &str) -> String {
        let mut candidates = std::iter::once(identity.to_owned())
            .chain((1..).map(|ordinal| format!("{identity}\n{ordinal}")));
        candidates
            .find(|candidate| self.used_identities.insert(candidate.clone()))
            .unwrap_or_default()
    }

    fn list_missing(
        &mut self,
        findings: Vec<Option<KnownFinding>>,
        uncategorized: &mut [Option<KnownFinding>],
    ) {
        let is_of_this_image = |known: &mut KnownFinding| {
            let repository = known.traits.as_ref().map_or("", Traits::repository);
            !known.entry.has_signature
                && !repository.is_empty()
                && self.series.category == repository
        };
        let adopted = uncategorized
            .iter_mut()
            .map(|known| known.take_if(is_of_this_image))
            .collect_vec();
        let mut ids = Vec::new();
        for KnownFinding { entry, .. } in findings.into_iter().chain(adopted).flatten() {
            // A finding that is newer than this report came from a later one.
            if entry.finding_id > self.assessment.id || (entry.is_absent && !entry.is_unresolved) {
                continue;
            }
            if entry.is_reported_by(self.assessment) {
                ids.push(entry.finding_id);
            } else {
                self.plan.foreign_count += usize::from(entry.is_unresolved);
            }
        }
        self.plan.missing.push((self.series.clone(), ids));
    }
}

fn list_unmatched<T>(items: &[Option<T>]) -> impl Iterator<Item = (usize, &T)> {
    items
        .iter()
        .enumerate()
        .filter_map(|(index, item)| Some((index, item.as_ref()?)))
}
