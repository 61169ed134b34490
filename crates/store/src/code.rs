//! A frame's language and how it runs, as the table `frames` holds them.

use unspool_profile::{Code, Execution, Language};

use crate::error::{Error, Result};

/// The column `language`.
pub(crate) fn language_name(code: Code) -> Option<&'static str> {
    match code.language {
        Language::Unknown => None,
        language => Some(language.name()),
    }
}

/// The column `execution`.
pub(crate) fn execution_number(code: Code) -> u8 {
    match code.execution {
        Execution::Native => 0,
        Execution::Kernel => 1,
        Execution::Jit => 2,
        Execution::Interpreted => 3,
    }
}

/// The inverse of the two above. A later release may add a language without a new version of the
/// tables, so a name that is not known here is no error.
pub(crate) fn from_columns(language: Option<&str>, execution: i64) -> Result<Code> {
    let execution = match execution {
        0 => Execution::Native,
        1 => Execution::Kernel,
        2 => Execution::Jit,
        3 => Execution::Interpreted,
        _ => {
            return Err(Error::Damaged(format!(
                "a frame's execution is {execution}"
            )));
        }
    };
    let language = language
        .and_then(Language::from_name)
        .unwrap_or(Language::Unknown);
    Ok(Code {
        language,
        execution,
    })
}
