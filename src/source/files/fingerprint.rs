//! The hashes that identify the data in saved states. A copy of the files has the same hashes.

use arrow::util::display::array_value_to_string;
use twox_hash::XxHash64;

use super::Files;
use crate::error::Result;
use crate::source::digest::hash_all;
use crate::source::find::hive::HivePartition;
use crate::source::formats::sample::ByteSample;
use crate::source::formats::text::without_json_text;

impl Files {
    /// A hash of the contents, their order and the partition values. It ignores the folder and modification times.
    ///
    /// Parquet and Arrow files are hashed by their footers and a sample of their bytes. The first call reads all
    /// in-memory data and fetches the samples of remote files, so call it only when needed.
    pub fn fingerprint(&self) -> Result<u64> {
        // Not `get_or_init`, whose lock would stay held in a child that is forked during the call.
        if let Some(&known) = self.fingerprint.get() {
            return Ok(known);
        }
        let of_fragment = |&index: &usize| {
            let fragment = &self.fragments[index];
            let sample =
                fragment.sample.as_ref().map(ByteSample::hash).transpose().map_err(|e| fragment.add_file_name(e))?;
            let values = self.partitions.iter().map(|partition| hash_of_value(partition, index));
            Ok(hash_all(values.chain([fragment.reader.fingerprint()]).chain(sample)))
        };
        let fingerprint = hash_all(self.map_with_io(&self.fragments_with_rows().collect::<Vec<_>>(), of_fragment)?);
        let _ = self.fingerprint.set(fingerprint);
        Ok(fingerprint)
    }

    /// The hash of the data in a loader's state of format 1.
    pub fn format_1_fingerprint(&self) -> u64 {
        if let Some(&known) = self.format_1_fingerprint.get() {
            return known;
        }
        let is_plain = without_json_text(self.schema.fields()) == *self.schema.fields();
        let of_fragment = |index: usize| {
            let fragment = &self.fragments[index];
            let own = fragment.plain_fingerprint.filter(|_| is_plain).unwrap_or_else(|| fragment.reader.fingerprint());
            let counted = self.partitions.iter().filter(|partition| partition.is_counted);
            hash_all(counted.map(|partition| hash_of_value(partition, index)).chain([own]))
        };
        let fingerprint = hash_all(self.fragments_with_rows().map(of_fragment).chain(self.provenance.choice));
        let _ = self.format_1_fingerprint.set(fingerprint);
        fingerprint
    }

    fn fragments_with_rows(&self) -> impl Iterator<Item = usize> {
        self.stored_sections
            .iter()
            .filter(|stored_section| stored_section.section == 0)
            .map(|stored_section| stored_section.fragment)
    }
}

fn hash_of_value(partition: &HivePartition, fragment: usize) -> u64 {
    XxHash64::oneshot(0, array_value_to_string(&partition.values, fragment).unwrap_or_default().as_bytes())
}
