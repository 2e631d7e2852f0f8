//! What a disk might do to a file, and what only a bug could: a wrong record with valid checksums.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use bytes::Bytes;
use leveret::store::{LogFile, SegmentFile};

use crate::methods::{bytes, number};
use crate::store_frame::{BLOCK, Place};

pub fn apply(files: &mut BTreeMap<String, Bytes>, input: &mut Unstructured) -> Result<()> {
    let path = files.keys().nth(input.choose_index(files.len())?).expect("in range").clone();
    let mut file = files[&path].to_vec();
    // Most of a log is zeros, which are not worth mutating.
    let used = file.chunks(BLOCK).rposition(|block| *block != [0; BLOCK]).map_or(0, |at| at + 1);
    let used = file.len().min(used * BLOCK);
    match input.int_in_range(0..=15)? {
        0 => file[input.choose_index(used)?] ^= input.arbitrary::<u8>()?,
        1 => file.truncate(input.choose_index(used)?),
        2 => file.chunks_mut(512).nth(input.choose_index(used)? / 512).expect("in range").fill(0),
        3 => {
            files.remove(&path);
            return Ok(());
        }
        4 => {
            if input.arbitrary()? {
                files.remove(&path);
            }
            files.insert(renamed(&path, input)?, file.into());
            return Ok(());
        }
        _ => rewrite(&mut file, used, salt(&path), input)?,
    }
    files.insert(path, file.into());
    Ok(())
}

fn salt(path: &str) -> u64 {
    let name = path.rsplit('/').next().unwrap_or_default();
    let of_log = LogFile::parse(name).map(|file| file.salt);
    of_log.or(SegmentFile::parse(name).map(|file| file.salt)).unwrap_or(0)
}

/// Changes a number in the name, but not the salt.
fn renamed(path: &str, input: &mut Unstructured) -> Result<String> {
    let (directory, name) = path.split_once('/').expect("every file is in a directory");
    let mut fields: Vec<_> = name.split('-').map(String::from).collect();
    let (index, value) = (input.choose_index(fields.len() - 1)?, number(input)?);
    fields[index] = match (name.ends_with(".log"), index) {
        (true, 0) => format!("{value:06}"),
        (true, 1) => format!("shard{value}"),
        (true, _) => format!("{value:08}"),
        (false, 0) => format!("{value:016x}"),
        (false, _) => value.to_string(),
    };
    Ok(format!("{directory}/{}", fields.join("-")))
}

/// Edits one record, and frames it and its neighbours again.
fn rewrite(file: &mut Vec<u8>, used: usize, salt: u64, input: &mut Unstructured) -> Result<()> {
    let frames: Vec<_> = Place::start_of(salt).frames(&file[..used], 0).collect();
    let runs: Vec<_> = frames.chunk_by(|a, b| a.end == b.start).collect();
    let run = *input.choose(&runs)?;
    let (offset, old_len) = (run[0].start, run[run.len() - 1].end - run[0].start);
    let mut payloads: Vec<_> = run.iter().map(|frame| frame.payload.to_vec()).collect();
    let index = input.choose_index(payloads.len())?;
    match input.int_in_range(0..=9)? {
        0 => drop(payloads.remove(index)),
        1 => payloads.insert(index + 1, input.choose(&frames)?.payload.to_vec()),
        _ => edit(&mut payloads[index], input)?,
    }

    let framed = |payloads: &[Vec<u8>]| {
        let mut framed = Vec::new();
        for payload in payloads {
            Place { salt, offset }.put_with(&mut framed, |into| into.extend_from_slice(payload));
        }
        framed
    };
    // A batch's header holds its length.
    let [old, new] = [old_len, framed(&payloads).len()].map(|len| (len as u64).to_le_bytes());
    if let Some(header) = payloads.first_mut()
        && let Some(at) = header.windows(old.len()).position(|field| field == old)
    {
        header[at..][..new.len()].copy_from_slice(&new);
    }
    let framed = framed(&payloads);
    file.resize(file.len().max(offset + framed.len()), 0);
    file[offset..][..old_len].fill(0);
    file[offset..][..framed.len()].copy_from_slice(&framed);
    Ok(())
}

fn edit(payload: &mut Vec<u8>, input: &mut Unstructured) -> Result<()> {
    let at = input.choose_index(payload.len().min(256))?;
    match input.int_in_range(0..=5)? {
        0 | 1 => payload[at] = input.arbitrary()?,
        2 => {
            let end = payload.len().min(at + usize::from(input.arbitrary::<u8>()?));
            payload.splice(at..end, bytes(input)?.iter().copied());
        }
        3 => {
            let field = payload[at..].iter_mut();
            field.zip(number(input)?.to_le_bytes()).for_each(|(old, new)| *old = new);
        }
        _ => {
            let varint_len = payload[at..].iter().position(|byte| *byte < 0x80).unwrap_or(0) + 1;
            let varint = postcard::to_stdvec(&number(input)?).expect("a number serializes");
            payload.splice(at..at + varint_len, varint);
        }
    }
    Ok(())
}
