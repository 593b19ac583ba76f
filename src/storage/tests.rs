//! The promises of [`Storage`], on a local disk.

use boathouse_base::error::ErrorKind;

use crate::*;

fn scratch() -> (tempfile::TempDir, String, Storage) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap().to_owned();
    (folder, root, Storage::new(StoreOptions::default(), None))
}

#[tokio::test]
async fn names_are_taken_as_they_are() {
    let (_folder, root, storage) = scratch();
    let location = format!("{root}/p=a%2Fb c/blåbær?/part#1");
    storage.write(&format!("file:{location}"), "abc".into()).await.unwrap();
    assert_eq!(std::fs::read(&location).unwrap(), b"abc");
    assert_eq!(storage.list(&root).await.unwrap()[0].location, location);
    assert_eq!(storage.read_range(&location, 1..3).await.unwrap(), "bc");
    assert_eq!(storage.read_range(&location, 1..4).await.unwrap_err().kind(), ErrorKind::Corrupt);
    storage.delete(&location).await.unwrap();
    assert_eq!(storage.read(&location).await.unwrap_err().to_string(), format!("file {location} is missing"));
}

#[tokio::test]
async fn one_creator_wins() {
    let (_folder, root, storage) = scratch();
    let location = format!("{root}/snapshot/1");
    let tries = (0..16u8).map(|n| storage.create(&location, vec![n].into()));
    let won = futures::future::try_join_all(tries).await.unwrap();
    assert_eq!(won.iter().filter(|won| **won).count(), 1);
    assert!(won[storage.read(&location).await.unwrap()[0] as usize]);
    assert_eq!(storage.list(&root).await.unwrap().len(), 1);
}

#[tokio::test]
async fn an_upload_appears_whole_or_not_at_all() {
    let (_folder, root, storage) = scratch();
    let bytes: Bytes = (0..3_000_000u32).map(|n| (n % 251) as u8).collect();
    for name in ["dropped", "kept"] {
        let location = format!("{root}/{name}");
        let mut upload = storage.upload(&location).await.unwrap();
        for piece in bytes.chunks(700_001) {
            upload.write(bytes.slice_ref(piece)).await.unwrap();
        }
        assert!(storage.stat(&location).await.unwrap().is_none());
        if name == "kept" {
            upload.finish().await.unwrap();
            assert!(storage.read(&location).await.unwrap() == bytes);
        }
    }
    assert_eq!(storage.list(&root).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_relocated_view_only_reads_its_new_folder() {
    let (_folder, root, storage) = scratch();
    for name in ["new/a", "old/b", "other"] {
        storage.write(&format!("{root}/{name}"), name.into()).await.unwrap();
    }
    for old in [format!("file:{root}/old"), "relative/old".into()] {
        let moved = storage.relocated(&old, &format!("{root}/new")).unwrap();
        assert_eq!(moved.read(&format!("{old}/a")).await.unwrap(), "new/a");
        for outside in [format!("{old}/b"), format!("{old}/../other"), format!("{root}/other")] {
            assert!(moved.read(&outside).await.is_err());
        }
        assert!(moved.delete(&format!("{old}/a")).await.is_err());
    }
}
