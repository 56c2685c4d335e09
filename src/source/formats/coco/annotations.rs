//! Parses the lists of an annotation file, in any order, and replaces their ids with consecutive numbers.

use std::fmt;
use std::sync::Arc;

use ahash::AHashMap;
use jiter::{Jiter, Peek};

use super::segmentation::Segmentation;
use super::stream::{JsonStream, Parsed, each_of, list, number};
use crate::error::{Result, bail, error};
use crate::memory::{check_available, reserve};
use crate::source::request::vision_options::CocoOptions;
use crate::source::storage::blob::Blob;

const NOT_COCO: &str =
    "expected COCO's object with the lists 'images' and 'annotations'; pass format='json' for other JSON";

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Id {
    Number(i64),
    Text(String),
}

impl Id {
    fn parse(jiter: &mut Jiter) -> Parsed<Self> {
        if jiter.peek()? == Peek::String {
            return Ok(Self::Text(jiter.known_str()?.to_owned()));
        }
        let text = str::from_utf8(jiter.next_number_bytes()?).unwrap_or_default();
        Ok(text.strip_suffix(".0").unwrap_or(text).parse().map_or_else(|_| Self::Text(text.to_owned()), Self::Number))
    }
}

/// Formats the id as JSON.
impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::Text(text) => write!(f, "\"{text}\""),
        }
    }
}

/// Numbers ids from 0 in order of first appearance.
#[derive(Default)]
pub(super) struct Ids(AHashMap<Id, u32>);

impl Ids {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn find(&self, id: &Id) -> Option<usize> {
        self.0.get(id).map(|&number| number as usize)
    }

    /// A linear search, for error messages only.
    pub fn id_of(&self, number: u32) -> &Id {
        self.0.iter().find(|(_, own)| **own == number).expect("it was given out").0
    }

    fn number_of(&mut self, id: Id) -> Result<u32> {
        self.0.try_reserve(1).map_err(|_| error!(Memory, "memory for the file's ids cannot be allocated"))?;
        let next = self.0.len() as u32;
        Ok(*self.0.entry(id).or_insert(next))
    }
}

pub(super) struct Image {
    pub id: Id,
    pub file_name: Option<String>,
    pub height: Option<i64>,
    pub width: Option<i64>,
}

pub(super) struct Object {
    pub image: u32,
    pub category: Option<u32>,
    /// NaN if missing, as is `area`.
    pub bbox: [f64; 4],
    pub area: f64,
    pub is_crowd: bool,
    pub details: Option<Box<Details>>,
}

/// The optional fields of an object, which few files have or few users ask for.
pub(super) struct Details {
    /// Each keypoint's x, y and visibility.
    pub keypoints: Option<Box<[[f32; 3]]>>,
    pub segmentation: Segmentation,
}

#[derive(Default)]
pub(super) struct Annotations {
    pub images: Vec<Image>,
    /// Each category's id and name.
    pub categories: Vec<(Id, Option<String>)>,
    pub objects: Vec<Object>,
    /// Each caption's image and text.
    pub captions: Vec<(u32, Box<str>)>,
    /// The ids that annotations refer to.
    pub image_ids: Ids,
    pub category_ids: Ids,
    /// False for a test set, which has no `annotations` list.
    pub is_annotated: bool,
    pub has_keypoints: bool,
    /// The image and the length of each `bbox` or `keypoints` whose length is wrong.
    pub bad_boxes: Vec<(u32, usize)>,
    pub bad_keypoints: Vec<(u32, usize)>,
}

/// An annotation as it appears in the file.
#[derive(Default)]
struct RawAnnotation {
    image: Option<Id>,
    category: Option<Id>,
    caption: Option<Box<str>>,
    bbox: Vec<f64>,
    area: Option<f64>,
    is_crowd: bool,
    keypoints: Option<Vec<f64>>,
    segmentation: Segmentation,
    /// A panoptic annotation contains all the objects of its image.
    segments: Option<Vec<RawAnnotation>>,
}

impl RawAnnotation {
    const KEYS: [&str; 9] =
        ["image_id", "category_id", "bbox", "area", "iscrowd", "segmentation", "keypoints", "caption", "segments_info"];

    fn parse(jiter: &mut Jiter, options: CocoOptions, keys: &[&'static str]) -> Parsed<Self> {
        let mut own = Self::default();
        each_of(jiter, keys, |jiter, key| {
            match key {
                "image_id" => own.image = Some(Id::parse(jiter)?),
                "category_id" => own.category = Some(Id::parse(jiter)?),
                "bbox" => own.bbox = list(jiter, number)?,
                "area" => own.area = Some(number(jiter)?),
                "iscrowd" => own.is_crowd = number(jiter)? != 0.0,
                "segmentation" => own.segmentation = Segmentation::parse(jiter, options)?,
                "keypoints" => own.keypoints = Some(list(jiter, number)?),
                "caption" => own.caption = Some(jiter.next_str()?.into()),
                // Segments do not nest.
                _ => own.segments = Some(list(jiter, |jiter| Self::parse(jiter, options, &keys[..keys.len() - 1]))?),
            }
            Ok(())
        })?;
        Ok(own)
    }
}

impl Annotations {
    pub fn read(blob: &Arc<dyn Blob>, options: CocoOptions) -> Result<Self> {
        let mut stream = JsonStream::open(blob)?;
        if stream.peek()? != Some(b'{') {
            bail!(Damaged, "{NOT_COCO}");
        }
        let mut all = Self::default();
        let mut has_images = false;
        stream.each_member(|stream, key| match key {
            _ if stream.peek()? == Some(b'n') => stream.skip(),
            "images" => {
                has_images = true;
                stream.each_item(|stream| all.add_image(stream))
            }
            "annotations" => {
                all.is_annotated = true;
                stream.each_item(|stream| {
                    all.add(stream.value(|jiter| RawAnnotation::parse(jiter, options, &RawAnnotation::KEYS))?)
                })
            }
            "categories" => stream.each_item(|stream| all.add_category(stream)),
            _ => stream.skip(),
        })?;
        stream.finish()?;
        if has_images { Ok(all) } else { Err(error!(Value, "{NOT_COCO}")) }
    }

    /// The kind of annotations in the file, unless it has none.
    pub fn task(&self) -> Option<&'static str> {
        let tasks = [
            (self.has_keypoints, "keypoints"),
            (!self.objects.is_empty(), "objects"),
            (!self.captions.is_empty(), "captions"),
        ];
        tasks.into_iter().find(|(has, _)| *has).map(|(_, task)| task)
    }

    fn add_image(&mut self, stream: &mut JsonStream) -> Result<()> {
        let (id, image) = stream.value(|jiter| {
            let mut id = None;
            let mut image = Image { id: Id::Number(0), file_name: None, height: None, width: None };
            each_of(jiter, &["id", "file_name", "height", "width", "coco_url"], |jiter, key| {
                match key {
                    "id" => id = Some(Id::parse(jiter)?),
                    // Tools on Windows write backslashes.
                    "file_name" => image.file_name = Some(jiter.next_str()?.replace('\\', "/")),
                    "height" => image.height = Some(number(jiter)? as i64),
                    "width" => image.width = Some(number(jiter)? as i64),
                    _ if image.file_name.is_some() || jiter.peek()? != Peek::String => jiter.next_skip()?,
                    // LVIS has only the URL, which ends with COCO's folder and file.
                    _ => {
                        let url = jiter.known_str()?;
                        image.file_name = url.rmatch_indices('/').nth(1).map(|(slash, _)| url[slash + 1..].to_owned());
                    }
                }
                Ok(())
            })?;
            Ok((id, image))
        })?;
        let id = id.ok_or_else(|| error!(Value, "the image has no 'id'").at_row(self.images.len() as u64))?;
        check_available(image.file_name.as_ref().map_or(0, String::len) + size_of::<Image>())?;
        reserve(&mut self.images, 1)?;
        self.images.push(Image { id, ..image });
        Ok(())
    }

    fn add_category(&mut self, stream: &mut JsonStream) -> Result<()> {
        let (id, name) = stream.value(|jiter| {
            let mut category = (None, None);
            each_of(jiter, &["id", "name"], |jiter, key| {
                match (key, Id::parse(jiter)?) {
                    ("id", id) => category.0 = Some(id),
                    (_, Id::Text(name)) => category.1 = Some(name),
                    (_, Id::Number(name)) => category.1 = Some(name.to_string()),
                }
                Ok(())
            })?;
            Ok(category)
        })?;
        reserve(&mut self.categories, 1)?;
        self.categories.push((id.ok_or_else(|| error!(Value, "a category has no 'id'"))?, name));
        Ok(())
    }

    fn add(&mut self, mut written: RawAnnotation) -> Result<()> {
        let Some(image) = written.image.take() else {
            bail!(Value, "annotation {} has no 'image_id'", self.objects.len().max(self.captions.len()));
        };
        let image = self.image_ids.number_of(image)?;
        if let Some(segments) = written.segments.take() {
            return segments.into_iter().try_for_each(|segment| self.add_object(image, segment));
        }
        let Some(caption) = written.caption.take() else { return self.add_object(image, written) };
        check_available(caption.len())?;
        reserve(&mut self.captions, 1)?;
        self.captions.push((image, caption));
        if written.bbox.is_empty() && written.category.is_none() { Ok(()) } else { self.add_object(image, written) }
    }

    fn add_object(&mut self, image: u32, written: RawAnnotation) -> Result<()> {
        let RawAnnotation { category, bbox, area, is_crowd, keypoints, segmentation, .. } = written;
        if ![0, 4].contains(&bbox.len()) {
            self.bad_boxes.push((image, bbox.len()));
        }
        if let Some(values) = keypoints.as_ref().filter(|values| values.len() % 3 != 0) {
            self.bad_keypoints.push((image, values.len()));
        }
        let keypoints: Option<Box<[[f32; 3]]>> =
            keypoints.map(|values| values.as_chunks().0.iter().map(|point| point.map(|value| value as f32)).collect());
        self.has_keypoints |= keypoints.as_ref().is_some_and(|points| !points.is_empty());
        let bbox = <[f64; 4]>::try_from(bbox).unwrap_or([f64::NAN; 4]);
        let has_details = keypoints.is_some() || !segmentation.is_empty();
        let details = has_details.then(|| Box::new(Details { keypoints, segmentation }));
        if let Some(Details { keypoints, segmentation }) = details.as_deref() {
            check_available(size_of::<Details>() + keypoints.as_deref().map_or(0, size_of_val) + segmentation.bytes())?;
        }
        let category = category.map(|id| self.category_ids.number_of(id)).transpose()?;
        reserve(&mut self.objects, 1)?;
        self.objects.push(Object { image, category, bbox, area: area.unwrap_or(bbox[2] * bbox[3]), is_crowd, details });
        Ok(())
    }
}
