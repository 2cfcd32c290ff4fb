//! Converts between our results and the statuses that the drivers' functions return.

use crate::error::{DriverError, Error, Result};
use crate::plugin::cuda::{ERROR_INVALID_VALUE, ERROR_OUT_OF_MEMORY, ERROR_UNKNOWN};
use crate::plugin::rocr::api::{ERROR, ERROR_INVALID_ALLOCATION};

/// The result of an original function that has returned `status`.
pub fn to_result(status: u32) -> Result<(), DriverError> {
    match status {
        0 => Ok(()),
        _ => Err(DriverError::Call { call: "the runtime's call", code: status.into(), name: String::new() }),
    }
}

pub fn for_cuda(result: Result<()>) -> u32 {
    match result {
        Ok(()) => 0,
        Err(Error::Driver { cause, .. }) => of_cuda_error(cause),
        Err(Error::OutOfMemory { .. }) => ERROR_OUT_OF_MEMORY,
        Err(Error::Freed { .. }) => ERROR_INVALID_VALUE,
        Err(_) => ERROR_UNKNOWN,
    }
}

pub fn of_cuda_error(error: DriverError) -> u32 {
    match error {
        DriverError::Call { code, .. } => code as u32,
        DriverError::OutOfMemory => ERROR_OUT_OF_MEMORY,
        _ => ERROR_UNKNOWN,
    }
}

pub fn for_hsa(result: Result<()>) -> u32 {
    match result {
        Ok(()) => 0,
        Err(Error::Driver { cause: DriverError::Call { code, .. }, .. }) => code as u32,
        Err(Error::Freed { .. }) => ERROR_INVALID_ALLOCATION,
        Err(_) => ERROR,
    }
}
