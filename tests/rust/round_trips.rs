//! Options that a plan stores read back as they were.

use serde_json::{from_value, to_value};
use sheaf::{CsvOptions, DType, Every, Format, JsonOptions, Result, Spec, SpecType, Tensor};

#[test]
fn a_format_reads_back_with_all_its_options() -> Result<()> {
    let texts = [
        "parquet",
        "tsv:header,skip=2,skip_under=0,skip_last=1,quotes,month_first,decimal_comma,percent=number,empty_lines=null",
        "csv:separator=spaces,no_header,no_quotes,encoding=latin1",
        "json:orient=index,encoding=utf-16le",
        "text:paragraphs,encoding=shift_jis",
    ];
    let built = [
        Format::Csv(CsvOptions::default().doubled_separator(b',').null("n/a, 5%")?.null("é")?),
        Format::Json(JsonOptions::default().records("a, b=c")?),
    ];
    for format in texts.map(|text| text.parse::<Format>().unwrap()).into_iter().chain(built) {
        assert_eq!(format.to_string().parse::<Format>()?, format);
        assert_eq!(from_value::<Format>(to_value(format).unwrap()).unwrap(), format);
    }
    Ok(())
}

#[test]
fn intervals_and_specs_read_back() -> Result<()> {
    for every in ["90min".parse()?, "24h".parse()?, "6mo".parse()?, Every::from(5)] {
        assert_eq!(from_value::<Every>(to_value(every).unwrap()).unwrap(), every);
    }
    let lows = Tensor::new([2], &[f32::NEG_INFINITY, 0.1])?;
    let specs = [
        Spec::ragged([None], SpecType::Text),
        Spec::new([], DType::UInt64).between(1, u64::MAX)?,
        Spec::new([2], DType::Float32).bounded(&lows, &Tensor::new([], &[1f32])?)?,
    ];
    for spec in specs {
        assert_eq!(from_value::<Spec>(to_value(&spec).unwrap()).unwrap(), spec);
    }
    Ok(())
}
