! The dot product of an array that lies on all devices with itself, from Fortran.
program dot
  use, intrinsic :: iso_c_binding
  implicit none

  type, bind(c) :: multigpu_view
    integer(c_int64_t) :: array
    integer(c_size_t) :: start, len
    integer(c_int) :: mode
  end type

  interface
    integer(c_int) function multigpu_open(spec, options, count, runtime) bind(c)
      import
      type(c_ptr), value :: spec, options
      integer(c_size_t), value :: count
      integer(c_int64_t) :: runtime
    end function
    integer(c_int) function multigpu_create_sharded(runtime, kind, rows, row_len, array) bind(c)
      import
      integer(c_int64_t), value :: runtime
      integer(c_int), value :: kind
      integer(c_size_t), value :: rows, row_len
      integer(c_int64_t) :: array
    end function
    integer(c_int) function multigpu_upload(to, elements) bind(c)
      import
      type(multigpu_view) :: to
      real(c_double) :: elements(*)
    end function
    integer(c_int) function multigpu_dot(a, b, result) bind(c)
      import
      type(multigpu_view) :: a, b
      real(c_double) :: result
    end function
    integer(c_int) function multigpu_release(handle) bind(c)
      import
      integer(c_int64_t), value :: handle
    end function
  end interface

  integer(c_int), parameter :: multigpu_f64 = 6, multigpu_write = 1
  integer(c_size_t), parameter :: n = 1000
  integer(c_int64_t) :: runtime, x
  integer(c_size_t) :: i
  real(c_double) :: total
  type(multigpu_view) :: whole

  call check(multigpu_open(c_null_ptr, c_null_ptr, 0_c_size_t, runtime))
  call check(multigpu_create_sharded(runtime, multigpu_f64, n, 1_c_size_t, x))
  whole = multigpu_view(x, 0, n, multigpu_write)
  call check(multigpu_upload(whole, [(real(i, c_double), i = 1, n)]))
  call check(multigpu_dot(whole, whole, total))
  print '(a, i0)', 'x . x = ', nint(total)
  call check(multigpu_release(x))
  call check(multigpu_release(runtime))

contains

  subroutine check(status)
    integer(c_int), intent(in) :: status
    if (status /= 0) error stop status
  end subroutine
end program
