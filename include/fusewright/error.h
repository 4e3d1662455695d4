// The exceptions that fusewright throws.
#pragma once

#include <stdexcept>

#define FUSEWRIGHT_API __attribute__((visibility("default")))

namespace fusewright {

class FUSEWRIGHT_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A fusion, argument or file is wrong. The message names the cause and the fix.
class FUSEWRIGHT_API UserError : public Error {
 public:
  using Error::Error;
};

/// A call met an index out of range.
class FUSEWRIGHT_API IndexError : public UserError {
 public:
  using UserError::UserError;
};

/// A call met a divisor of 0, which its fusion checks for.
class FUSEWRIGHT_API ZeroDivisionError : public UserError {
 public:
  using UserError::UserError;
};

/// The machine failed the call: no driver, no NVRTC, too little memory, or a device fault.
class FUSEWRIGHT_API DeviceError : public Error {
 public:
  using Error::Error;
};

/// A bug in fusewright.
class FUSEWRIGHT_API InternalError : public Error {
 public:
  using Error::Error;
};

}  // namespace fusewright
