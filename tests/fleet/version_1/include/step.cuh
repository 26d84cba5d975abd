constexpr int STEP = 2;
