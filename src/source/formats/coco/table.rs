//! Groups a file's annotations by image, as Arrow arrays. A bad value makes only its own column unreadable.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, Float32Array, Float64Array, Int64Array, LargeListArray, LargeStringArray,
    ListArray, RecordBatch, StringArray, StructArray,
};
use arrow_schema::{Field, FieldRef, Fields, Schema};
use serde_json::json;

use super::annotations::{Annotations, Id, Image, Object};
use super::masks::{Drawing, WithMasks};
use crate::error::{Error, Result, error};
use crate::meaning::Meaning;
use crate::memory::{check_available, zeros};
use crate::source::formats::in_memory::InMemoryTable;
use crate::source::request::format::Format;
use crate::source::request::vision_options::CocoOptions;
use crate::source::rows::reader::FileReader;
use crate::source::schema::normal::with_read_error;

type Column = (Field, ArrayRef);

/// The rows of the file called `name`, with `prefix` before each image's path.
pub(super) fn rows(
    mut all: Annotations,
    prefix: &str,
    name: &str,
    options: CocoOptions,
) -> Result<Box<dyn FileReader>> {
    let rows = ImageRows::of(&mut all, options)?;
    check_available(all.objects.len() * size_of::<Object>() + all.images.len() * size_of::<Image>())?;
    let mut columns = image_columns(&all.images, prefix);
    let mut schema = Schema::empty();
    let objects = rows.group(all.objects.iter().map(|object| object.image))?;
    if !all.objects.is_empty() || (all.is_annotated && all.captions.is_empty()) {
        let (names, codes) = categories(&all);
        for faults in [&mut all.bad_boxes, &mut all.bad_keypoints] {
            faults.retain(|&(image, _)| rows.by_number[image as usize].is_some());
        }
        let at_image = |error: Error, image: u32| rows.locate(error, image).in_file(name);
        let fields = object_fields(&all, &objects, &codes, options, &at_image)?;
        let (fields, arrays): (Vec<Field>, Vec<ArrayRef>) = fields.into_iter().unzip();
        columns.push(column("objects", objects.lists(Arc::new(StructArray::try_new(fields.into(), arrays, None)?))?));
        // Class names are stored as Hugging Face's `datasets` stores them, so that several files are matched by name
        // too.
        let features = json!({"objects": [{"category": {"_type": "ClassLabel", "names": names}}]});
        schema.metadata.insert("huggingface", json!({"info": {"features": features}}).to_string());
    }
    if !all.captions.is_empty() {
        check_available(2 * all.captions.iter().map(|(_, text)| text.len()).sum::<usize>())?;
        let captions = rows.group(all.captions.iter().map(|(image, _)| *image))?;
        let texts = captions.order.iter().map(|&caption| &all.captions[caption as usize].1);
        columns.push(column("captions", captions.lists(Arc::new(LargeStringArray::from_iter_values(texts)))?));
    }
    let (fields, arrays): (Vec<Field>, Vec<ArrayRef>) = columns.into_iter().unzip();
    let schema = Arc::new(Schema::new_with_metadata(Fields::from(fields), schema.metadata));
    let table = InMemoryTable::new(schema.clone(), vec![RecordBatch::try_new(schema, arrays)?]);
    if !options.has_masks {
        return Ok(Box::new(table));
    }
    let drawings = drawings(all, &objects).map_err(|error| {
        error.reworded(|cause| format!("{cause}; fix it, or leave the column out with columns=")).in_file(name)
    });
    Ok(Box::new(WithMasks::new(table, drawings)))
}

/// The row of each image that annotations refer to.
struct ImageRows {
    by_number: Vec<Option<u32>>,
    count: usize,
}

/// Annotations sorted by their image's row, and in file order within an image.
struct Grouped {
    order: Vec<u32>,
    offsets: OffsetBuffer<i32>,
}

impl ImageRows {
    /// Also deduplicates entries that list the same file under the same id.
    fn of(all: &mut Annotations, options: CocoOptions) -> Result<Self> {
        let mut is_first = Vec::with_capacity(all.images.len());
        let mut seen = ahash::AHashMap::new();
        for (row, Image { id, file_name, .. }) in all.images.iter().enumerate() {
            let earlier = seen.insert(id, file_name);
            if earlier.is_some_and(|earlier| earlier != file_name) {
                let cause = format!("two images have the id {id}; give each its own");
                return Err(error!(Value, "{cause}").in_column("image_id").at_row(row as u64));
            }
            is_first.push(earlier.is_none());
        }
        let mut is_first = is_first.into_iter();
        all.images.retain(|_| is_first.next() == Some(true));
        let mut by_number = vec![None; all.image_ids.count()];
        for (row, image) in (0..).zip(&all.images) {
            all.image_ids.find(&image.id).into_iter().for_each(|number| by_number[number] = Some(row));
        }
        match by_number.iter().position(Option::is_none).filter(|_| !options.skips_unlisted) {
            None => Ok(Self { by_number, count: all.images.len() }),
            Some(number) => Err(error!(
                Value,
                "an annotation has the image_id {}, which 'images' does not list; to leave such annotations out, pass \
                 format='{}'",
                all.image_ids.id_of(number as u32),
                Format::Coco(options.skip_unlisted())
            )
            .in_column("image_id")),
        }
    }

    fn locate(&self, error: Error, image: u32) -> Error {
        self.by_number[image as usize].into_iter().fold(error, |error, row| error.at_row(row.into()))
    }

    /// Groups annotations, given the image of each.
    fn group(&self, images: impl Iterator<Item = u32> + Clone) -> Result<Grouped> {
        let rows =
            (0..).zip(images).filter_map(|(number, image)| Some((number, self.by_number[image as usize]? as usize)));
        let mut counts: Vec<usize> = zeros(self.count)?;
        rows.clone().for_each(|(_, row)| counts[row] += 1);
        let offsets = OffsetBuffer::<i32>::from_lengths(counts);
        let mut next = offsets.to_vec();
        let mut order = zeros(offsets[self.count] as usize)?;
        for (number, row) in rows {
            order[next[row] as usize] = number;
            next[row] += 1;
        }
        Ok(Grouped { order, offsets })
    }
}

impl Grouped {
    fn lists(&self, items: ArrayRef) -> Result<ListArray> {
        Ok(ListArray::try_new(item_of(&items), self.offsets.clone(), items, None)?)
    }
}

fn column(name: &str, values: impl Array + 'static) -> Column {
    (Field::new(name, values.data_type().clone(), true), Arc::new(values))
}

fn coordinates(name: &str, values: impl Array + 'static) -> Column {
    let (field, values) = column(name, values);
    (Meaning { has_stated_size: true, ..Meaning::default() }.given_to(field), values)
}

fn item_of(items: &ArrayRef) -> FieldRef {
    Arc::new(Field::new_list_field(items.data_type().clone(), true))
}

fn image_columns(images: &[Image], prefix: &str) -> Vec<Column> {
    let paths = images.iter().map(|image| image.file_name.as_ref().map(|name| format!("{prefix}{name}")));
    let number = |image: &Image| if let Id::Number(id) = image.id { Some(id) } else { None };
    let text = |image: &Image| if let Id::Text(id) = &image.id { id.clone() } else { image.id.to_string() };
    vec![
        column("image", paths.collect::<StringArray>()),
        match images.iter().map(number).collect::<Option<Vec<i64>>>() {
            Some(numbers) => column("image_id", Int64Array::from(numbers)),
            None => column("image_id", StringArray::from_iter_values(images.iter().map(text))),
        },
        column("height", images.iter().map(|image| image.height).collect::<Int64Array>()),
        column("width", images.iter().map(|image| image.width).collect::<Int64Array>()),
    ]
}

/// Returns the class names sorted by id, and the code of each category that annotations refer to.
fn categories(all: &Annotations) -> (Vec<String>, Vec<Option<i64>>) {
    let mut sorted: Vec<_> = all.categories.iter().collect();
    sorted.sort_by_key(|(id, _)| id);
    sorted.dedup_by_key(|(id, _)| id.clone());
    let mut codes = vec![None; all.category_ids.count()];
    let mut names = Vec::new();
    let mut seen = HashSet::new();
    for (code, (id, name)) in (0..).zip(sorted) {
        all.category_ids.find(id).into_iter().for_each(|number| codes[number] = Some(code));
        let mut name = name.clone().unwrap_or_else(|| id.to_string());
        while !seen.insert(name.clone()) {
            name = format!("{name} ({id})");
        }
        names.push(name);
    }
    (names, codes)
}

fn object_fields(
    all: &Annotations,
    grouped: &Grouped,
    codes: &[Option<i64>],
    options: CocoOptions,
    at_image: &dyn Fn(Error, u32) -> Error,
) -> Result<Vec<Column>> {
    let objects = || grouped.order.iter().map(|&object| &all.objects[object as usize]);
    let checked = |(field, values): Column, fault: Option<(u32, String)>| {
        let reason = fault.map(|(image, cause)| {
            at_image(error!(Value, "{cause}; fix it, or leave the column out with columns="), image)
        });
        (reason.iter().fold(field, with_read_error), values)
    };
    let mut boxes = Vec::with_capacity(4 * grouped.order.len());
    objects().for_each(|object| boxes.extend(object.bbox));
    let boxes = vectors(Arc::new(Float64Array::from(boxes)), 4, objects().map(|object| !object.bbox[0].is_nan()))?;
    let bad_bbox =
        all.bad_boxes.first().map(|&(image, len)| (image, format!("expected 4 numbers in a 'bbox', found {len}")));
    let unlisted = objects().find_map(|object| {
        let id = all.category_ids.id_of(object.category.filter(|&number| codes[number as usize].is_none())?);
        Some((object.image, format!("an object has the category_id {id}, which 'categories' does not list")))
    });
    let categories: Int64Array = objects().map(|object| codes[object.category? as usize]).collect();
    let areas: Float64Array = objects().map(|object| Some(object.area).filter(|area| !area.is_nan())).collect();
    let mut fields = vec![
        checked(coordinates("bbox", boxes), bad_bbox),
        checked(column("category", categories), unlisted),
        column("area", areas),
        column("iscrowd", Int64Array::from_iter_values(objects().map(|object| object.is_crowd.into()))),
    ];
    if all.has_keypoints {
        let each = || objects().map(|object| object.details.as_ref()?.keypoints.as_deref());
        let all_points = || each().flatten().flatten();
        let lengths = || each().map(|points| points.map(<[_]>::len));
        check_available(2 * all_points().count() * size_of::<[f64; 3]>())?;
        let points_xy = Float32Array::from_iter_values(all_points().flat_map(|&[x, y, _]| [x, y]));
        let points_xy = vectors(Arc::new(points_xy), 2, all_points().map(|&[.., visibility]| visibility > 0.0))?;
        let visibility = Int64Array::from_iter_values(all_points().map(|&[.., visibility]| visibility as i64));
        let fault = all
            .bad_keypoints
            .first()
            .map(|&(image, len)| (image, format!("expected triples in 'keypoints', found {len} numbers")));
        fields.push(checked(coordinates("keypoints", lists(Arc::new(points_xy), lengths())?), fault.clone()));
        fields.push(checked(column("visibility", lists(Arc::new(visibility), lengths())?), fault));
    }
    if options.has_polygons {
        let each = || objects().map(|object| object.details.as_ref()?.segmentation.polygons.as_ref());
        let contours = || each().flatten().flatten();
        let count: usize = contours().map(|corners| corners.len()).sum();
        check_available(count * size_of::<[f32; 2]>())?;
        let mut values = Vec::with_capacity(2 * count);
        contours().for_each(|corners| values.extend(corners.as_flattened()));
        let corners = vectors(Arc::new(Float32Array::new(values.into(), None)), 2, std::iter::repeat_n(true, count))?;
        let contours = lists(Arc::new(corners), contours().map(|corners| Some(corners.len())))?;
        fields.push(coordinates("polygons", lists(Arc::new(contours), each().map(|own| own.map(Vec::len)))?));
    }
    Ok(fields)
}

fn nulls(is_valid: impl Iterator<Item = bool>) -> Option<NullBuffer> {
    Some(is_valid.collect::<NullBuffer>()).filter(|nulls| nulls.null_count() > 0)
}

fn vectors(values: ArrayRef, size: i32, is_valid: impl Iterator<Item = bool>) -> Result<FixedSizeListArray> {
    Ok(FixedSizeListArray::try_new(item_of(&values), size, values, nulls(is_valid))?)
}

fn lists(items: ArrayRef, lengths: impl Iterator<Item = Option<usize>> + Clone) -> Result<LargeListArray> {
    let offsets = OffsetBuffer::from_lengths(lengths.clone().map(Option::unwrap_or_default));
    Ok(LargeListArray::try_new(item_of(&items), offsets, items, nulls(lengths.map(|length| length.is_some())))?)
}

fn drawings(mut all: Annotations, grouped: &Grouped) -> Result<Vec<Drawing>> {
    let of_image = |((row, image), span): ((u64, &Image), &[i32])| {
        let take = |&object: &u32| {
            let Object { area, details, .. } = &mut all.objects[object as usize];
            (*area, details.take().map(|details| details.segmentation.region).unwrap_or_default())
        };
        let objects = grouped.order[span[0] as usize..span[1] as usize].iter().map(take).collect();
        Drawing::new(image.height, image.width, objects).map_err(|error| error.at_row(row))
    };
    (0..).zip(&all.images).zip(grouped.offsets.windows(2)).map(of_image).collect()
}
