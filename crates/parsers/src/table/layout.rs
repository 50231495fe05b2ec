//! Finds the header and the columns of a table of control states, from headings and values.

use std::cmp::Reverse;

use super::{
    cells::{normalize_framework_name, parse_framework_heading},
    control_ids::find_control,
    options::TableOptions,
    rows::{MAX_HEADER_SEARCH_ROWS, Row},
    statuses::{is_blank, parse_applicability, parse_boolean, parse_status, parse_status_word},
};
use crate::prelude::*;

/// Columns are detected from this many rows below the header.
const SAMPLE_ROW_COUNT: usize = 200;

// In the form of `normalize_name`, in order of precedence.
#[rustfmt::skip]
const CONTROL_HEADINGS: &[&str] = &["controlid", "controlidentifier", "controlnumber", "controlref", "control", "id", "ref"];
const STATUS_HEADINGS: &[&str] = &[
    "implementationstatus",
    "controlstatus",
    "status",
    "state",
    "implementation",
];
const FRAMEWORK_HEADINGS: &[&str] = &["frameworkslug", "framework", "frameworkid", "standard"];
const OWNER_HEADINGS: &[&str] = &[
    "owner",
    "controlowner",
    "responsible",
    "responsibleparty",
    "assignee",
];
#[rustfmt::skip]
const NOTE_HEADINGS: &[&str] = &["note", "narrative", "implementationnarrative", "implementationstatement", "justification", "notes"];
const INTERVAL_HEADINGS: &[&str] = &["reviewintervaldays", "reviewinterval"];
/// A heading with one of these may be above statuses that are yes or no.
const STATUS_WORDS: &[&str] = &["status", "implement", "complian", "inplace", "result"];
const APPLICABILITY_WORDS: &[&str] = &["applicab", "inscope", "included"];
/// Below a heading with one of these, yes means that the control does not apply.
const EXCLUSION_WORDS: &[&str] = &["notapplicable", "notinscope", "outofscope", "excluded"];
/// A heading with one of these is about something other than the control's current status.
#[rustfmt::skip]
const UNRELATED_WORDS: &[&str] = &[
    "evidence", "review", "approv", "document", "policy", "target", "previous", "ticket", "action", "task",
    "justif", "reason", "note", "comment", "date",
];

pub struct Layout<'a> {
    pub header: &'a Row,
    /// The rows below `header`.
    pub rows: &'a [Row],
    pub control: usize,
    pub status: Option<usize>,
    pub applicable: Option<usize>,
    pub framework: Option<usize>,
    pub owner: Option<usize>,
    pub note: Option<usize>,
    pub review_interval: Option<usize>,
}

impl<'a> Layout<'a> {
    /// Reads a `cell` of the column `applicable`.
    pub fn parse_applicable_cell(&self, cell: &str) -> Option<bool> {
        let is_inverted = contains_any(
            &normalize_name(self.header.get_cell(self.applicable?)),
            EXCLUSION_WORDS,
        );
        // A word such as `excluded` means the same below either heading.
        let is_flag = parse_boolean(cell).is_some() || normalize_name(cell) == "x";
        parse_applicability(cell).map(|is_applicable| is_applicable != (is_inverted && is_flag))
    }

    /// Of several possible header rows, the best is the one with the most evidence, and then the last.
    pub fn detect(rows: &'a [Row], options: &'a TableOptions) -> Result<Option<Self>> {
        let mut candidates = Vec::new();
        for (index, header) in rows.iter().take(MAX_HEADER_SEARCH_ROWS).enumerate() {
            let detector = Detector::new(header, &rows[index + 1..], options);
            let controls = detector.find_control_columns();
            if let Some(&(control, _)) = controls.first() {
                // A row that holds a control is below the header.
                if !detector.is_control(header, control) {
                    candidates.extend(detector.build_candidate(&controls));
                } else if !candidates.is_empty() {
                    break;
                }
            }
        }
        // A header that is repeated for each section starts the table at its first occurrence.
        let candidates = candidates
            .into_iter()
            .unique_by(|candidate| &candidate.layout.header.cells);
        let Some(Candidate {
            layout,
            ambiguous_columns,
            ..
        }) = candidates.max_by_key(|candidate| candidate.evidence)
        else {
            return Ok(None);
        };
        let Some((first, second)) = ambiguous_columns else {
            return Ok(Some(layout));
        };
        Err(ParseError::from_rows(vec![layout.header.build_error(format!(
            "two columns could hold the same values, {} and {}; name the framework, or remove the one to ignore",
            quote_truncated(layout.header.get_cell(first)),
            quote_truncated(layout.header.get_cell(second))
        ))]))
    }
}

struct Candidate<'a> {
    layout: Layout<'a>,
    /// Whether the control column holds ids, and how many of the columns have known headings.
    evidence: (bool, usize),
    ambiguous_columns: Option<(usize, usize)>,
}

/// A column and its rank. The lowest rank is the best.
type RankedColumn = (usize, (bool, usize));

struct Detector<'a> {
    header: &'a Row,
    rows: &'a [Row],
    options: &'a TableOptions,
    headings: Vec<String>,
    framework_columns: Vec<RankedColumn>,
}

impl<'a> Detector<'a> {
    fn new(header: &'a Row, rows: &'a [Row], options: &'a TableOptions) -> Self {
        let mut detector = Self {
            header,
            rows,
            options,
            headings: header
                .cells
                .iter()
                .map(|cell| normalize_name(cell))
                .collect(),
            framework_columns: Vec::new(),
        };
        detector.framework_columns = detector.rank_by_heading(FRAMEWORK_HEADINGS);
        detector
    }

    fn build_candidate(&self, controls: &[RankedColumn]) -> Option<Candidate<'a>> {
        let &(control, (lacks_ids, control_rank)) = controls.first()?;
        let applicable = self.find_applicable_column();
        let mut statuses = self.find_status_columns();
        statuses.retain(|&(column, _)| column != control && Some(column) != applicable);
        let status = get_best_column(&statuses);
        let [owner, note, review_interval] = [OWNER_HEADINGS, NOTE_HEADINGS, INTERVAL_HEADINGS]
            .map(|headings| get_best_column(&self.rank_by_heading(headings)));
        // A table of related controls often has notes too, so they alone do not make a table of states.
        status.or(applicable).or(owner).or(review_interval)?;
        let known_headings = [
            control_rank <= CONTROL_HEADINGS.len() + 1,
            status.is_some_and(|column| contains_any(&self.headings[column], STATUS_WORDS)),
            applicable.is_some(),
        ];
        let ambiguous_columns = [controls, &statuses, &self.framework_columns]
            .into_iter()
            .find_map(|columns| self.find_tie(columns));
        Some(Candidate {
            layout: Layout {
                header: self.header,
                rows: self.rows,
                control,
                status,
                applicable,
                owner,
                note,
                review_interval,
                framework: get_best_column(&self.framework_columns),
            },
            evidence: (
                !lacks_ids,
                known_headings
                    .into_iter()
                    .filter(|&is_known| is_known)
                    .count(),
            ),
            ambiguous_columns,
        })
    }

    /// The two best `columns`, if they rank equally and differ in a row.
    fn find_tie(&self, columns: &[RankedColumn]) -> Option<(usize, usize)> {
        let &[(first, first_rank), (second, second_rank), ..] = columns else {
            return None;
        };
        let is_different = |row: &Row| row.get_cell(first) != row.get_cell(second);
        (first_rank == second_rank && self.rows.iter().any(is_different)).then_some((first, second))
    }

    fn find_control_columns(&self) -> Vec<RankedColumn> {
        self.rank_columns(|column, heading| {
            let heading_rank = match parse_framework_heading(heading) {
                Some(slug) if Some(slug) == self.options.framework.as_deref() => Some(0),
                Some(_) => Some(CONTROL_HEADINGS.len() + 1),
                None => find_index(CONTROL_HEADINGS, heading).map(|index| index + 1),
            };
            // Row numbers are also the ids of some frameworks.
            let is_counter = self.list_values(column).take(3).eq(["1", "2", "3"]);
            let has_ids =
                !is_counter && self.has_majority(column, |row| self.is_control(row, column));
            let rank = heading_rank.or(has_ids.then_some(usize::MAX))?;
            Some((!has_ids, rank))
        })
    }

    fn is_control(&self, row: &Row, column: usize) -> bool {
        let framework_cell =
            get_best_column(&self.framework_columns).map(|column| row.get_cell(column));
        let framework = framework_cell
            .filter(|cell| !cell.is_empty())
            .map(normalize_framework_name)
            .or_else(|| self.options.framework.clone())
            .or_else(|| parse_framework_heading(self.header.get_cell(column)).map(str::to_owned));
        find_control(row.get_cell(column), framework.as_deref()).is_some()
    }

    /// A column that only its values identify ranks below one with a heading, whatever that one holds.
    fn find_status_columns(&self) -> Vec<RankedColumn> {
        self.rank_columns(|column, heading| {
            if contains_any(heading, UNRELATED_WORDS) {
                return None;
            }
            let holds_statuses = self.has_majority(column, |row| {
                parse_status(row.get_cell(column), &self.options.status_map).is_some()
            });
            match find_index(STATUS_HEADINGS, heading) {
                Some(index) => Some((!holds_statuses, index)),
                None if heading.contains("status")
                    || (holds_statuses && contains_any(heading, STATUS_WORDS)) =>
                {
                    Some((!holds_statuses, STATUS_HEADINGS.len()))
                }
                None => self
                    .has_majority(column, |row| {
                        parse_status_word(row.get_cell(column)).is_some()
                    })
                    .then_some((true, usize::MAX)),
            }
        })
    }

    fn find_applicable_column(&self) -> Option<usize> {
        self.header.list_non_empty_columns().find(|&column| {
            let heading = &self.headings[column];
            (contains_any(heading, APPLICABILITY_WORDS) && !heading.starts_with("not")
                || contains_any(heading, EXCLUSION_WORDS))
                && !contains_any(heading, UNRELATED_WORDS)
                && self.has_majority(column, |row| {
                    parse_applicability(row.get_cell(column)).is_some()
                })
        })
    }

    fn rank_by_heading(&self, headings: &[&str]) -> Vec<RankedColumn> {
        self.rank_columns(|_, heading| Some((false, find_index(headings, heading)?)))
    }

    fn rank_columns(
        &self,
        get_rank: impl Fn(usize, &str) -> Option<(bool, usize)>,
    ) -> Vec<RankedColumn> {
        let columns = self.header.list_non_empty_columns();
        columns
            .filter_map(|column| Some((column, get_rank(column, &self.headings[column])?)))
            .sorted_by_key(|&(column, rank)| (rank, Reverse(self.list_values(column).count())))
            .collect()
    }

    /// The sampled rows with a value in `column`, without single-cell rows, which are section titles.
    fn sample_rows(&self, column: usize) -> impl Iterator<Item = &Row> {
        self.rows.iter().take(SAMPLE_ROW_COUNT).filter(move |row| {
            !is_blank(row.get_cell(column))
                && row.list_non_empty_columns().nth(1).is_some()
                && row.cells != self.header.cells
        })
    }

    fn list_values(&self, column: usize) -> impl Iterator<Item = &str> {
        self.sample_rows(column)
            .map(move |row| row.get_cell(column))
    }

    /// Whether at least half of the sampled rows, and at least one, satisfy `predicate`.
    fn has_majority(&self, column: usize, predicate: impl Fn(&Row) -> bool) -> bool {
        let match_count = self
            .sample_rows(column)
            .filter(|row| predicate(row))
            .count();
        match_count > 0 && match_count * 2 >= self.sample_rows(column).count()
    }
}

fn get_best_column(columns: &[RankedColumn]) -> Option<usize> {
    columns.first().map(|&(column, _)| column)
}

fn find_index(headings: &[&str], heading: &str) -> Option<usize> {
    headings.iter().position(|known| *known == heading)
}

fn contains_any(heading: &str, words: &[&str]) -> bool {
    words.iter().any(|word| heading.contains(word))
}
