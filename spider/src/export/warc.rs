//! WARC archives (ISO 28500): the pages in their `response`, `resource` and `conversion` records.

use std::io::{self, BufRead, Read};

use flate2::read::{MultiGzDecoder, ZlibDecoder};
use httparse::{EMPTY_HEADER, Header, Status};
use url::Url;

use super::input::Reader;
use super::{Failure, Records};
use crate::address::{file_name, without_secrets};
use crate::decode::{TOO_LARGE, read_limited};
use crate::document::Draft;
use crate::extract::{Declared, Page, Want};
use crate::skip::excerpt;
use crate::spec::Rules;
use crate::{MAX_INPUT_BYTES, Reason, date, parallel, screen};

/// Bounds on the header of a record or a response. Guesses, above what servers allow.
const MAX_HEADER_BYTES: u64 = 256 << 10;
const MAX_HEADERS: usize = 256;

/// A record that may hold a page.
struct Capture {
    url: Url,
    content_type: String,
    captured: Option<i64>,
    is_http: bool,
    block: Result<Vec<u8>, Reason>,
}

pub(super) fn read(mut reader: Reader, records: &mut Records<'_>) -> Result<(), Failure> {
    let mut failure = None;
    let captures = std::iter::from_fn(|| next_capture(&mut reader).map_err(|error| failure = Some(error)).ok()?);
    let jobs = captures.map(|capture| {
        let bytes = capture.block.as_ref().map_or(0, Vec::len);
        (capture, bytes)
    });
    let rules = records.rules;
    let work = |capture: Capture| (capture.url.to_string(), capture.into_draft(rules));
    parallel::map_in_order(parallel::cores(), jobs, work, |(url, draft)| {
        records.report_progress();
        match draft {
            Ok(draft) => records.output.emit(|| url.clone(), draft),
            Err(reason) => records.output.leave_out(url.clone(), url, reason),
        }
    })?;
    failure.map_or(Ok(()), Err)
}

fn next_capture(reader: &mut Reader) -> Result<Option<Capture>, Failure> {
    while let Some(head) = read_head(reader)? {
        let mut headers = [EMPTY_HEADER; MAX_HEADERS];
        let Ok(Status::Complete((_, headers))) = httparse::parse_headers(&head, &mut headers) else {
            return Err(Failure::damaged("a WARC record's header is cut short or malformed".into()));
        };
        let length = header(headers, "content-length").parse();
        let length = length.map_err(|_| Failure::damaged("a WARC record has no Content-Length".into()))?;
        let mut block = reader.take(length);
        let mut capture = Capture::described_by(headers);
        if let Some(capture) = capture.as_mut().filter(|_| length <= MAX_INPUT_BYTES as u64) {
            let mut bytes = Vec::new();
            block.read_to_end(&mut bytes)?;
            capture.block = Ok(bytes);
        }
        io::copy(&mut block, &mut io::sink())?;
        if block.limit() > 0 {
            return Err(Failure::damaged("the last WARC record is cut short".into()));
        }
        if capture.is_some() {
            return Ok(capture);
        }
    }
    Ok(None)
}

/// The lines between a record's version line and its block.
fn read_head(reader: &mut Reader) -> Result<Option<Vec<u8>>, Failure> {
    let mut reader = reader.take(MAX_HEADER_BYTES);
    let mut version = Vec::new();
    while version.trim_ascii().is_empty() {
        if reader.read_until(b'\n', &mut version)? == 0 && reader.limit() > 0 {
            return Ok(None);
        }
        if reader.limit() == 0 {
            break;
        }
    }
    if !version.trim_ascii().starts_with(b"WARC/") {
        let found = excerpt(String::from_utf8_lossy(&version).trim());
        return Err(Failure::damaged(format!("expected a record that starts with WARC/ and found {found:?}")));
    }
    let mut head = Vec::new();
    while reader.read_until(b'\n', &mut head)? > "\r\n".len() {}
    Ok(Some(head))
}

fn header<'a>(headers: &[Header<'a>], name: &str) -> &'a str {
    let found = headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    found.and_then(|header| str::from_utf8(header.value).ok()).unwrap_or_default().trim()
}

impl Capture {
    /// `None` for the archive's own bookkeeping, such as requests, metadata and logs.
    fn described_by(headers: &[Header<'_>]) -> Option<Self> {
        let kind = header(headers, "warc-type");
        let url = Url::parse(header(headers, "warc-target-uri").trim_matches(['<', '>'])).ok()?;
        let is_page = matches!(kind, "response" | "resource" | "conversion") && url.scheme().starts_with("http");
        is_page.then(|| Self {
            url: without_secrets(url),
            content_type: header(headers, "content-type").to_owned(),
            captured: date::parse(header(headers, "warc-date")).ok(),
            is_http: kind == "response",
            block: Err(TOO_LARGE),
        })
    }

    fn into_draft(self, rules: &Rules) -> Result<Draft, Reason> {
        if !rules.filter.admits(self.url.path()) {
            return Err(Reason::Filtered);
        }
        if self.url.path() == "/robots.txt" {
            return Err(Reason::Robots);
        }
        let (page, modified) = if self.is_http {
            read_response(&self.block?, self.url.path())?
        } else {
            (Page::read(&self.block?, Declared::by_server(&self.content_type, self.url.path()), Want::Text)?, None)
        };
        let draft = page.into_draft(self.url.to_string(), &file_name(&self.url), modified.or(self.captured))?;
        if !rules.filter.allows(self.url.path()) && !rules.filter.allows(self.url.as_str()) {
            screen::check_text(&draft.document)?;
        }
        Ok(draft)
    }
}

/// The page in an HTTP response, and its time of last change.
fn read_response(block: &[u8], path: &str) -> Result<(Page, Option<i64>), Reason> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let Ok(Status::Complete(body_start)) = response.parse(block) else {
        return Err(Reason::BadRecord("the archived HTTP response is malformed".into()));
    };
    let headers = &*response.headers;
    match response.code.unwrap_or_default() {
        200 => {}
        300..400 => return Err(Reason::Redirect(excerpt(header(headers, "location")))),
        status => return Err(Reason::Gone(status)),
    }
    let body = decode_body(&block[body_start..], headers)?;
    let mut page = Page::read(&body, Declared::by_server(header(headers, "content-type"), path), Want::Text)?;
    for rule in headers.iter().filter(|header| header.name.eq_ignore_ascii_case("x-robots-tag")) {
        page.directives.add(&String::from_utf8_lossy(rule.value));
    }
    Ok((page, date::parse(header(headers, "last-modified")).ok()))
}

fn decode_body(body: &[u8], headers: &[Header<'_>]) -> Result<Vec<u8>, Reason> {
    // Some archivers join the chunks and leave the header as it was.
    let is_chunked = header(headers, "transfer-encoding").eq_ignore_ascii_case("chunked");
    let body = is_chunked.then(|| join_chunks(body)).flatten().unwrap_or_else(|| body.to_vec());
    let mut plain = Vec::new();
    let outcome = match header(headers, "content-encoding").to_ascii_lowercase().as_str() {
        "" | "identity" => return Ok(body),
        "gzip" | "x-gzip" => read_limited(MultiGzDecoder::new(&body[..]), &mut plain),
        "deflate" => read_limited(ZlibDecoder::new(&body[..]), &mut plain),
        other => Err(Reason::BadRecord(format!("the content encoding {:?} is not supported", excerpt(other)))),
    };
    outcome.map(|()| plain).map_err(|reason| match reason {
        Reason::Unreadable(cause) => Reason::BadRecord(format!("the archived body cannot be unpacked: {cause}")),
        other => other,
    })
}

fn join_chunks(mut body: &[u8]) -> Option<Vec<u8>> {
    let mut joined = Vec::new();
    loop {
        let Status::Complete((start, size)) = httparse::parse_chunk_size(body).ok()? else { return None };
        if size == 0 {
            return Some(joined);
        }
        let (chunk, rest) = body[start..].split_at_checked(usize::try_from(size).ok()?)?;
        joined.extend_from_slice(chunk);
        body = rest.strip_prefix(b"\r\n")?;
    }
}
