//! PDFs, through the real helper process.

use std::error::Error;
use std::fs;

use spinney_spider::{Context, Cursor, Item, Options, Reason, SourceSpec};

/// A document of one page.
fn pdf(title: &str, content: &str) -> String {
    let objects = [
        "<< /Type /Catalog /Pages 2 0 R >>".to_owned(),
        "<< /Type /Pages /Kids [3 0 R] /Count 1 >>".to_owned(),
        "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Contents 4 0 R /Resources << /Font << /F 5 0 R >> >> >>"
            .to_owned(),
        format!("<< /Length {} >>\nstream\n{content}\nendstream", content.len()),
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>".to_owned(),
        format!("<< /Title ({title}) /CreationDate (D:19700102010000+01'00') >>"),
    ];
    let (mut file, mut table) = ("%PDF-1.4\n".to_owned(), "xref\n0 7\n0000000000 65535 f \n".to_owned());
    for (object, number) in objects.iter().zip(1..) {
        table += &format!("{:010} 00000 n \n", file.len());
        file += &format!("{number} 0 obj\n{object}\nendobj\n");
    }
    format!("{file}{table}trailer\n<< /Size 7 /Root 1 0 R /Info 6 0 R >>\nstartxref\n{}\n%%EOF\n", file.len())
}

fn main() -> Result<(), Box<dyn Error>> {
    spinney_spider::run_helper_if_asked();
    let folder = tempfile::tempdir()?;
    let text = "BT /F 12 Tf 50 700 Td (Grey herons) Tj ET";
    let files = [
        ("a.PDF", pdf("Birds", text)),
        ("a2.pdf", pdf("Keys", &format!("BT /F 12 Tf 50 700 Td (Use {}{}) Tj ET", "npm_", "k3Zq9X".repeat(6)))),
        ("b", pdf("/home/ann/birds.odt", text)),
        ("crash.pdf", pdf("", "BT /Missing 12 Tf (x) Tj ET")),
        ("cut.pdf", "%PDF-1.4\n1 0 obj".to_owned()),
        ("scan.pdf", pdf("Scan", "")),
    ];
    files.iter().try_for_each(|(name, content)| fs::write(folder.path().join(name), content))?;

    let context = Context { home: folder.path().join("home"), scratch: folder.path().join("home/scratch") };
    let mut items = Vec::new();
    let spec = SourceSpec::parse(&folder.path().to_string_lossy(), Options::default())?;
    spec.open(&context)?.scan(&Cursor::default(), &mut items)?;

    let [Item::Document(titled), Item::Withheld { skip, .. }, Item::Document(printed), rest @ ..] = &items[..] else {
        panic!("{items:?}")
    };
    assert_eq!(skip.reason.label(), "token");
    assert_eq!((titled.title.as_str(), titled.body.as_str(), titled.time), ("Birds", "Grey herons", Some(86_400)));
    assert_eq!(printed.title, "b", "a local path is never a title");
    let is_bad_pdf = |item: &&Item| matches!(item, Item::Skipped(skip) if matches!(skip.reason, Reason::BadPdf(_)));
    assert_eq!(rest.iter().filter(is_bad_pdf).count(), 3, "{rest:?}");
    Ok(())
}
