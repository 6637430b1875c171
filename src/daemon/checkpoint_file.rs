//! The checkpoint on disk: replaced atomically, synced, and used by one daemon at a time.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::consistency::checkpoint::Checkpoint;
use crate::model::error::NeedsPerson;

pub struct CheckpointFile {
    path: PathBuf,
    _lock: Option<File>,
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn cannot_save(path: &Path) -> String {
    format!("can't save {}; free the disk, or correct checkpoint.file", path.display())
}

impl CheckpointFile {
    /// A disk that can't be written is no reason to stop: the marker in Redis carries the position meanwhile.
    pub fn open(path: &Path) -> Result<Self> {
        let lock = fs::create_dir_all(folder(path)).and_then(|()| File::create(beside(path, ".lock"))).ok();
        if let Some(Err(TryLockError::WouldBlock)) = lock.as_ref().map(File::try_lock) {
            bail!(NeedsPerson(format!(
                "another daemon is using {}; give each its own checkpoint.file",
                path.display()
            )));
        }
        Ok(Self { path: path.into(), _lock: lock })
    }

    pub fn read(path: &Path) -> Result<Option<Checkpoint>> {
        let checkpoint = match fs::read(path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            stored => stored.context("it can't be read").and_then(|stored| Checkpoint::decode(&stored)),
        };
        let cure = "Or delete it: the daemon then goes on from its marker in Redis, and if that is gone too, \
                    from the end of the log, so follow up with `unstale replay --since`";
        Ok(Some(
            checkpoint
                .map_err(|error| NeedsPerson(format!("the checkpoint file {}: {error:#}. {cure}", path.display())))?,
        ))
    }

    /// Fails if the file couldn't be saved. It leaves nothing behind, not even the folders that `open` would make.
    pub fn try_writing(path: &Path) -> Result<()> {
        let nearest = folder(path).ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("."));
        let probe = nearest.join(format!(".unstale-{:x}", fastrand::u64(..)));
        fs::write(&probe, "").and_then(|()| fs::remove_file(&probe)).with_context(|| cannot_save(path))
    }

    pub async fn save(&self, checkpoint: &Checkpoint) -> Result<()> {
        let path = self.path.clone();
        let bytes = checkpoint.encode();
        let replace = move || {
            let draft = beside(&path, ".new");
            let mut file = File::create(&draft)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(folder(&path))?.sync_all()
        };
        tokio::task::spawn_blocking(replace).await?.with_context(|| cannot_save(&self.path))
    }
}
